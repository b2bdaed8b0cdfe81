# The second stage of checkpoints/doom-arena: a sampler of two steps, and rollouts that do not fade.
#   stabletrain train checkpoints/doom-arena/recipes/arena-pretrain.yaml
extends: arena-motion.yaml
model:
  checkpoint: runs/arena-motion
  sampler: {steps: 2, sigma_min: 1}
methods:
  drift: {length: 128, weight: 0.03, following: 0}
train:
  steps: 4500
  lr: 9e-4
  decay_share: 0.4
  ema: 0.995
  pool: {streams: 8, max_length: 6, sampled: 1, whole_sampler: true}
  sharpness: {texture: 4}
  save_every: 250
