# The second stage of arena/memory: its upsampler learns to recall detail at full size.
#   stabletrain train arena/memory-upsampler
extends: data/arena
model:
  checkpoint: runs/arena-memory
methods:
  memory: {scene: {steps: 0}, disguised: 0.4}
train:
  parts: upsampler
  steps: 400
  batch_size: 2
  targets: 2
  optimizer: adamw
  lr: 1e-3
  warmup_steps: 20
  decay_share: 0.5
  padding: repeat
  # Squared error opens the gate halfway, and texture the rest. From the start, texture could open it the wrong way.
  sharpness: {edges: 0, texture: [[0, 0], [40, 0], [100, 20]]}
  log_every: 50
eval:
  every: 0
