# Memory on the bundled Doom model. Its control is the same with methods.memory=false.
#   stabletrain train doom/memory
extends: doom/control
data:
  record: {clearance: 30}  # a model that has never been near a wall walks too slowly there
methods:
  memory: {scene: false}
train:
  steps: 2000
  lr: 9e-4
  decay_share: 0.4
  sharpness: {texture: 13}
  save_every: 200
eval:
  every: 1000
