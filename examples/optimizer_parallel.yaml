# The recipe: each parameter has one owner, which alone holds its moments and updates it; then the
# owners broadcast in rank order. The curve is that of one device. The data is built in.
#
#   stepcell serve --cpu-slots 2
#   stepcell submit examples/optimizer_parallel.yaml --watch
name: optimizer-parallel
network: {type: mlp, hidden: [128, 64]}
data:
  dataset: digits
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer: {type: adamw, lr: 0.003, eps: 1.0e-6, bias_correction: false}  # AdamWeightDecay
parallel: {devices: 2, shard_optimizer: true}
stop: {epochs: 10}
