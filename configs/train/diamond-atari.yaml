# Upstream's Atari training recipe, for 10 epochs of 400 steps.
train:
  steps: 4000
  batch_size: 32
  max_device_batch: 32
  optimizer: adamw
  lr: 1e-4
  weight_decay: 0.01
  warmup_steps: 100
  gradient_clip: 1
  targets: 2
  contexts: unroll
  padding: zeros
