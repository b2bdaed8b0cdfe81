# A few minutes of memory on the bundled Doom model. It needs no account or GPU.
#   stabletrain train quickstart
extends: doom/memory
data:
  record: {episodes: 72, length: 64, hold_out: 3}
train:
  steps: 150
  warmup_steps: 15
  ema: 0.9
  save_every: 50
eval:
  every: 150
  episodes: 12
  distances: [dino, mse]
