# Teach the result of doom/forcing-pretrain to draw a frame in one step, and so to follow its actions.
#   stabletrain train doom/forcing-base
# Under upstream's even noise levels, few tokens have both a clear past and no picture of their own. In so short a
# run the model learns to denoise, and hardly to predict.
extends: doom/forcing-pretrain
model:
  new: false
  checkpoint: runs/doom-forcing-pretrain
  noise: {loc: 10, scale: 3, context: false}
  sampler: {steps: 1, uncertainty_scale: 0}
train:
  steps: 1000
  batch_size: 5
  targets: 3
  warmup_steps: 20
  decay_share: 0.5
  sharpness: {edges: 1, texture: 1}
