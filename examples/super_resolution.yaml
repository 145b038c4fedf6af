# Super-resolution: a small dbpn enlarges 14x14 images to 28x28.
# The recipe: reduce, then clip each tensor.
# Data: Fashion-MNIST (Zalando Research, MIT).
#
#   stepcell upload fashion-train train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz --format idx
#   stepcell upload fashion-test t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz --format idx
#   stepcell submit examples/super_resolution.yaml --watch
#   python examples/bicubic.py t10k-images-idx3-ubyte.gz    # the figure to beat
name: super-resolution
network: {type: dbpn, features: 16, channels: 8, stages: 2}
data:
  dataset: fashion-train
  sampler: {type: low_resolution, scale: 2}
  global_batch_size: 16
  validation: {dataset: fashion-test}
loss: {type: l1}
optimizer:
  type: adam
  lr: 0.005
  schedule: {type: cosine, warmup_steps: 20}
clip: {type: value, max_value: 5}  # or {type: tensor_norm, max_norm: 5}
stop: {steps: 600}
checkpoint: {best_by: val_psnr}
