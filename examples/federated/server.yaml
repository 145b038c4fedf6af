# The server-side trainer: takes each round's averaged convolutions as they are, fits the dense
# layers to them on a small balanced shard, and closes the round by pushing those.
name: federated-server
network: {type: lenet, classes: 10}
data:
  dataset: federated-server
  global_batch_size: 64
  validation: {dataset: federated-test, every_steps: 250}
loss: {type: cross_entropy}
optimizer: {type: adam, lr: 0.001}
freeze: ["conv*"]
exchange: {weights: federated-lenet, pull: ["conv*"], push: ["fc*"], every_steps: 50}
stop: {steps: 1000}
