# Ten measurements of 442 patients, and their disease a year later. Built in.
name: diabetes-regression
labels: {example: diabetes}
network:
  type: sequential
  layers:
    - {type: dense, units: 32}
    - {type: relu}
    - {type: dense, units: 1}
data:
  dataset: diabetes
  target: y
  global_batch_size: 32
  validation: {fraction: 0.2}
loss: {type: mse}
optimizer: {type: adam, lr: 0.003}
stop:
  epochs: 300
  early: {patience: 20}
