# A few minutes of plain memory in the bare Doom world.
#   stabletrain train doom/quickstart
extends: doom/memory
data:
  record: {episodes: 96, length: 64, hold_out: 3, clearance: 68}
train:
  steps: 200
  lr: 6e-4
  sharpness: {texture: 7}
  warmup_steps: 15
  ema: 0.9
  save_every: 50
eval:
  every: 100
  episodes: 16
  distances: [dino, mse]
