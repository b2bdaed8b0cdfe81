# The fifth stage of checkpoints/doom-arena: every frame is judged, by a critic that also learns the shapes of rooms.
#   stabletrain train checkpoints/doom-arena/recipes/arena-rooms.yaml train.devices=2
extends: arena-follow.yaml
model:
  checkpoint: runs/arena-follow
seed: 2
methods:
  drift: {share: 0.625, length: 96, weight: [[0, 0], [150, 0.016]], following: 1, likeness: 0.2, shapes: 2}
train:
  steps: 6000
  batch_size: 16
  decay_share: 0
  ema: 0.998
  pool: {streams: 4}
  sharpness: {edges: 3, texture: 2}
  save_every: 500
