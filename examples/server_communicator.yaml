# The recipe: pull some weights from a server by name, train, and push others after the update.
# Here a hidden layer comes from the weight set and stays frozen, and the head goes back to it.
# The first three commands make the set, from a model trained without the exchange.
# For federated rounds with clients, see federated/.
#
#   stepcell submit examples/server_communicator.yaml --set exchange=null --set 'freeze=[]' --watch
#   stepcell download JOB -o start.safetensors
#   stepcell upload fleet start.safetensors
#   stepcell submit examples/server_communicator.yaml --watch
name: server-communicator
network: {type: mlp, hidden: [64]}
data:
  dataset: digits
  validation: {fraction: 0.2}
loss: {type: cross_entropy}
optimizer: {type: adam, lr: 0.01}
freeze: ["fc1.*"]
exchange: {weights: fleet, pull: ["fc1.*"], push: ["head.*"], every_steps: 1}
stop: {epochs: 4}
