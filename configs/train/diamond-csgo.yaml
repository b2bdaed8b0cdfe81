# Upstream's CS:GO training recipe, on the paper's budget of 10 epochs of 400 steps.
train:
  steps: 4000
  batch_size: 128
  optimizer: adamw
  lr: 1e-4
  weight_decay: 0.01
  warmup_steps: 100
  gradient_clip: 10
  targets: 5
  contexts: unroll
  padding: zeros
