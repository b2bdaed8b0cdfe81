# Fine-tune the result of doom/forcing-pretrain with no method. Add one with methods.memory=true, for example.
#   stabletrain train doom/forcing
extends: doom/forcing-pretrain
model:
  new: false
  checkpoint: runs/doom-forcing-pretrain
train:
  steps: 200
  lr: 1e-3
  warmup_steps: 15
  decay_share: 0.4
eval:
  length: 6
  distances: [lpips, mse]
