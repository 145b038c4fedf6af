# Trains on MindRecord files that every worker can read at this path. See docs/own-code.md.
#   python examples/mindrecord/records.py /tmp/digits.mindrecord
#   stepcell submit examples/mindrecord/job.yaml --code examples/mindrecord/records.py --watch
name: mindrecord-digits
network: {type: mlp, hidden: [64], outputs: 10}
data:
  source:
    type: python
    target: "records:Records"
    args: {files: /tmp/digits.mindrecord, columns: [pixels, label]}
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer: {type: adam, lr: 0.01}
stop: {epochs: 5}
