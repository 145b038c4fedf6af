# The clip threshold follows the 90th percentile of the gradient norms so far.
name: digits-cnn
labels: {example: digits}
network:
  type: sequential
  layers:
    - {type: reshape, shape: [1, 8, 8]}
    - {type: conv2d, channels: 16, kernel: 3, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: max_pool2d, kernel: 2}
    - {type: flatten}
    - {type: dense, units: 10, name: head}
data:
  dataset: digits
  global_batch_size: 32
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer:
  type: sgd
  lr: 0.05
  momentum: 0.9
  schedule: {type: cosine, warmup_steps: 50}
clip: {type: percentile, percentile: 90}
stop: {epochs: 20}
checkpoint: {best_by: val_accuracy}
