# A Temporal Relation Network on clips whose class is told only by the order of the frames.
# The recipe: clip by global norm on each device, then reduce. Biases learn at twice the rate,
# without decay.
#
#   python examples/moving_clips.py clips-train.npz --clips 4000 --seed 0
#   python examples/moving_clips.py clips-test.npz --clips 1000 --seed 1
#   stepcell upload clips-train clips-train.npz
#   stepcell upload clips-test clips-test.npz
#   stepcell submit examples/relation_network.yaml --watch
name: relation-network
network:
  type: trn
  backbone:
    - {type: conv2d, channels: 8, kernel: 3, stride: 2, padding: 1}
    - {type: batch_norm}
    - {type: relu}
    - {type: max_pool2d, kernel: 2}
  features: 32
  hidden: 64
data:
  dataset: clips-train
  sampler: {type: frames, frames: 8}
  global_batch_size: 32
  validation: {dataset: clips-test, every_steps: 250}
loss: {type: cross_entropy}
optimizer:
  type: sgd
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.0005
  groups: [{match: ["*.bias"], lr_scale: 2, weight_decay: 0}]
clip: {type: global_norm, max_norm: 20, when: before_reduce}
stop: {epochs: 4}
checkpoint: {best_by: val_accuracy}
