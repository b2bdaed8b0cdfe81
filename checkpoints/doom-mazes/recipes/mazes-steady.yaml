# The second stage of checkpoints/doom-mazes: a sampler of two steps, and long rollouts that stay sharp and keep moving.
#   stabletrain train checkpoints/doom-mazes/recipes/mazes-steady.yaml
extends: mazes-motion.yaml
model:
  checkpoint: runs/mazes-motion
seed: 1  # so that it draws other windows than the stage before
methods:
  drift: {share: 0.5, length: 48, anchored: 5, weight: [[0, 0], [150, 0.016]], following: 1.5, likeness: 0.2, shapes: 2, variety: 0.6}
train:
  steps: 4200
  lr: 1e-3
  decay_share: 0.6
  ema: 0.99
  pool: {streams: 4, max_length: 6, sampled: 0.85, whole_sampler: true}
  sharpness: {edges: 4, texture: 3}
