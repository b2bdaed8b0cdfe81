# A few minutes of memory on the bundled arena model and its upsampler. It needs no account or GPU.
#   stabletrain train quickstart
extends: arena/control
data:
  record: {episodes: 72, length: 100, hold_out: 3}
methods:
  memory: {scene: {steps: 500}, disguised: 0.4}
  drift: false  # nearly all of the dynamics model is frozen, so it cannot fade
train:
  parts: [dynamics, upsampler]
  trainable: [methods, upsampler, conv_out.bias]
  steps: 320
  batch_size: 4
  lr: 1.5e-3
  warmup_steps: 10
  ema: 0.9
  sharpness: {edges: [[0, 4], [120, 4], [200, 1]], texture: [[0, 4], [120, 4], [200, 32]]}  # see arena/memory-upsampler
  save_every: 80
eval:
  every: 320
  context: 4
  episodes: 16
  validation_episodes: 4
  distances: [dino, mse]
