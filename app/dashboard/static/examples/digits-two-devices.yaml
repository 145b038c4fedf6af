# Waits for two free devices, such as those of `stepcell serve --cpu-slots 2`.
name: digits-two-devices
labels: {example: digits}
network:
  type: sequential
  layers:
    - {type: dense, units: 128}
    - {type: relu}
    - {type: dense, units: 10}
data:
  dataset: digits
  global_batch_size: 64
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer: {type: adam, lr: 0.003}
clip: {type: global_norm, max_norm: 1.0, when: before_reduce}
parallel: {mode: data_parallel, devices: 2}
stop: {epochs: 20}
