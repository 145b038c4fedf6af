# 1,797 handwritten digits of 8×8 pixels, built in.
name: digits-mlp
labels: {example: digits}
network:
  type: sequential
  layers:
    - {type: dense, units: 128}
    - {type: relu}
    - {type: dropout, p: 0.2}
    - {type: dense, units: 10}
data:
  dataset: digits
  global_batch_size: 32
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer:
  type: adamw
  lr: 0.003
  schedule: {type: cosine, warmup_steps: 100}
clip: {type: global_norm, max_norm: 1.0}
stop: {epochs: 40}
checkpoint: {best_by: val_accuracy}
