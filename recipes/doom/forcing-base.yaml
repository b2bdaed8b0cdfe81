# Teach the result of doom/forcing-pretrain to carry its state through longer clips, and to keep their texture.
#   stabletrain train doom/forcing-base
extends: doom/forcing-pretrain
model:
  new: false
  checkpoint: runs/doom-forcing-pretrain
train:
  steps: 900
  batch_size: 4
  targets: 5
  optimizer: soap
  lr: 2e-3
  warmup_steps: 20
  decay_share: 0.5
  sharpness: {edges: 1, texture: 3}
