# The last stage of oasis/doom-pretrain: the drift method, without which it turns too slowly.
#   stabletrain train oasis/doom-steady
extends: oasis/doom-sharpen
model:
  checkpoint: runs/oasis-doom-sharpen
seed: 2
methods:
  drift:
    share: 0.25
    length: 40
    weight: [[0, 0], [150, 0.08], [1750, 0.08], [1850, 0.03]]
    following: [[1750, 4], [1850, 12]]
train:
  steps: 3000
  lr: 2e-3
  decay_share: 0.5
  ema: 0.99
  pool: {streams: 4, max_length: 6}
  sharpness: {edges: 12, texture: 14}
  save_every: 250
