# The second stage of arena/memory: its upsampler learns to recall detail at full size.
#   stabletrain train arena/memory-upsampler
extends: data/arena
model:
  checkpoint: runs/arena-memory
methods:
  memory: {scene: {steps: 0}, disguised: 0.4}
train:
  parts: upsampler
  steps: 500
  batch_size: 2
  targets: 2
  optimizer: adamw
  lr: 5e-4
  warmup_steps: 20
  decay_share: 0.5
  padding: repeat
  sharpness: {edges: 4, texture: 3}
  log_every: 50
eval:
  every: 0
