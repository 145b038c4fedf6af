# Fashion-MNIST with two convolutions. docs/performance.md says how to upload the data.
# The test set is measured once, after the last step, and decides nothing.
name: fashion-cnn
network:
  type: sequential
  layers:
    - {type: conv2d, channels: 32, kernel: 3, padding: 1}
    - {type: max_pool2d, kernel: 2}
    - {type: batch_norm}
    - {type: relu}
    - {type: conv2d, channels: 64, kernel: 3, padding: 1}
    - {type: max_pool2d, kernel: 2}
    - {type: batch_norm}
    - {type: relu}
    - {type: flatten}
    - {type: dropout, p: 0.25}
    - {type: dense, units: 128}
    - {type: relu}
    - {type: dense, units: 10, name: head}
data:
  dataset: fashion-train
  global_batch_size: 100
  validation: {dataset: fashion-test, every_steps: 1000000}
loss: {type: cross_entropy}
optimizer: {type: adamw, lr: 0.002, schedule: {type: cosine, warmup_steps: 100}}
clip: {type: global_norm, max_norm: 5}
stop: {epochs: 5}
