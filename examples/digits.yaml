# scikit-learn's 8×8 handwritten digits, which are built in: nothing to upload.
name: digits
network:
  type: sequential
  layers:
    - {type: dense, units: 128}
    - {type: relu}
    - {type: dropout, p: 0.1}
    - {type: dense, units: 10}
data:
  dataset: digits
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer: {type: adam, lr: 0.01, schedule: {type: cosine}}
clip: {type: global_norm, max_norm: 5}
stop: {epochs: 20}
