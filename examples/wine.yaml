# The quality of a red wine, from a CSV with semicolons, as it is published.
# Data: Cortez, Cerdeira, Almeida, Matos and Reis (2009), Wine Quality.
#
#   stepcell upload wine winequality-red.csv
#   stepcell submit examples/wine.yaml --watch
name: wine
network:
  type: sequential
  layers:
    - {type: dense, units: 64}
    - {type: relu}
    - {type: dense, units: 64}
    - {type: relu}
    - {type: dense, units: 1}
data:
  dataset: wine
  target: quality
  global_batch_size: 32
  validation: {fraction: 0.2}
loss: {type: l1}
optimizer: {type: adamw, lr: 0.005, schedule: {type: cosine}}
stop: {epochs: 40}
