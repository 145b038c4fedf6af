# Fashion-MNIST with an MLP 256-128-100. docs/performance.md says how to upload the data.
# The test set is measured once, after the last step, and decides nothing.
name: fashion-mlp
network:
  type: sequential
  layers:
    - {type: flatten}
    - {type: dense, units: 256}
    - {type: relu}
    - {type: dense, units: 128}
    - {type: relu}
    - {type: dense, units: 100}
    - {type: relu}
    - {type: dense, units: 10}
data:
  dataset: fashion-train
  global_batch_size: 100
  validation: {dataset: fashion-test, every_steps: 1000000}
loss: {type: cross_entropy}
optimizer: {type: adamw, lr: 0.002, schedule: {type: cosine, warmup_steps: 100}}
clip: {type: global_norm, max_norm: 5}
stop: {epochs: 12}
