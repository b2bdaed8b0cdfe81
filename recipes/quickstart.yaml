# A few minutes of long context and inverse prediction on the bundled Doom model. It needs no account or GPU.
#   stabletrain train quickstart
extends: doom/lcl-irp
data:
  record: {episodes: 96, length: 64, hold_out: 3}
train:
  steps: 200
  save_every: 50
eval:
  every: 100
  episodes: 32
  distances: [dino, mse]
