# The sixth stage of checkpoints/doom-arena: a falling rate, so that the critic judges the weights that are saved.
#   stabletrain train checkpoints/doom-arena/recipes/arena-settle.yaml train.devices=2
extends: arena-rooms.yaml
model:
  checkpoint: runs/arena-rooms
seed: 3
methods:
  drift: {length: 192, weight: 0.016}
train:
  continue_critics: true
  steps: 2500
  lr: 6e-4
  decay_share: 0.9
  ema: 0.98
  pool: {streams: 3}
