# A Cell with two inputs that returns its own loss, trained on two devices from its own data source
# and checkpoint. The steps are in docs/own-code.md.
name: digit-pairs
network: {type: python, target: "pairs:Matcher", args: {width: 32}}
init: {weights: pairs-start}
data:
  source: {type: python, target: "pairs:DigitPairs", args: {first: 0, last: 1400, pairs: 12800}}
  validation:
    source: {type: python, target: "pairs:DigitPairs", args: {first: 1400, last: 1797, pairs: 512}}
  global_batch_size: 64
loss: {type: network}
optimizer: {type: adam, lr: 0.01}
clip: {type: global_norm, max_norm: 5, when: before_reduce}
parallel: {devices: 2}
stop: {epochs: 1}
