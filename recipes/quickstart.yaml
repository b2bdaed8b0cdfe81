# A few minutes of memory on the bundled maze model and its upsampler. It needs no account or GPU.
#   stabletrain train quickstart
extends: mazes/memory
data:
  record: {episodes: 100, length: 80, hold_out: 3}
methods:
  memory: {scene: {steps: 600}}
  drift: {share: 0.25}
train:
  parts: [dynamics, upsampler]
  steps: 320
  batch_size: 4
  sharpness: {edges: [[0, 4], [120, 4], [200, 1]], texture: [[0, 4], [120, 4], [200, 16]]}  # see arena/memory-upsampler
  save_every: 80
eval:
  protocol: turn
  resolution: upsampled
  every: 320
  context: 4
  episodes: 16
  validation_episodes: 4
  distances: [dino, mse]
