# Fine-tune the result of doom/forcing-base with no method. Add one with methods.memory=true, for example.
#   stabletrain train doom/forcing
extends: doom/forcing-base
model:
  checkpoint: runs/doom-forcing-base
train:
  steps: 120
  lr: 1e-3
  warmup_steps: 10
  decay_share: 0.4
eval:
  length: 6
  distances: [lpips, mse]
