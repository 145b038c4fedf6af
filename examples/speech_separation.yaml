# Speech separation: two people saying digits at once, pulled apart by a small svoice.
# The recipe: seed the backward pass with `sens`, reduce, then clip by global norm.
# Data: the Free Spoken Digit Dataset (CC BY-SA 4.0). Takes 0-4 are its test set.
#
#   python examples/spoken_digits.py free-spoken-digit-dataset/recordings spoken-digits.zip
#   stepcell upload digits-train spoken-digits.zip -o 'include=*_[5-9].wav' -o 'include=*_1?.wav'
#   stepcell upload digits-test spoken-digits.zip -o 'include=*_[0-4].wav'
#   stepcell submit examples/speech_separation.yaml --watch
name: speech-separation
network: {type: svoice, features: 32, kernel: 16, chunk: 32, hidden: 16, depth: 2}
data:
  dataset: digits-train
  sampler: {type: mixtures, speakers: 2, length: 4000}
  global_batch_size: 4
  validation: {dataset: digits-test, every_steps: 500}
loss: {type: si_snr}
optimizer:
  type: adam
  lr: 0.01
  schedule: {type: cosine, warmup_steps: 20}
sens: 1.0
clip: {type: global_norm, max_norm: 5}  # {type: none} switches it off
stop: {steps: 3500}
checkpoint: {best_by: val_si_snri}
