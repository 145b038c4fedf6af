# A small transformer predicts the next character of Shakespeare's plays. The last tenth of the
# text is held out, and `val_loss` is in nats per character.
# Data: tinyshakespeare/input.txt, as collected in karpathy/char-rnn.
#
#   stepcell upload shakespeare input.txt
#   stepcell submit examples/shakespeare.yaml --watch
name: shakespeare
network: {type: transformer, width: 64, depth: 2, heads: 2}
data:
  dataset: shakespeare
  sampler: {type: text_windows, length: 32}
  global_batch_size: 32
  validation: {fraction: 0.1, every_steps: 1000}
loss: {type: cross_entropy}
optimizer:
  type: adamw
  lr: 0.006
  betas: [0.9, 0.99]
  schedule: {type: cosine, warmup_steps: 50}
clip: {type: global_norm, max_norm: 1}
stop: {steps: 2000}
