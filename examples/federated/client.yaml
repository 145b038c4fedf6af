# One client: trains all of LeNet on its own shard, and sends it to be averaged every 100 steps.
name: federated-client-0
network: {type: lenet, classes: 10}
data: {dataset: federated-client-0, global_batch_size: 64}
loss: {type: cross_entropy}
optimizer: {type: sgd, lr: 0.02, momentum: 0.9}
clip: {type: global_norm, max_norm: 5.0}
exchange: {weights: federated-lenet, pull: ["*"], push: ["*"], every_steps: 100, push_as: average}
stop: {steps: 2000}
