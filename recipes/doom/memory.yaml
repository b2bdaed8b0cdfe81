# Memory on the bundled Doom model. Its control is the same with methods.memory=false.
#   stabletrain train doom/memory
extends: doom/control
methods:
  memory: true
train:
  steps: 1200
  lr: 6e-4
  decay_share: 0.4
  save_every: 200
eval:
  every: 400
