# The first of eight stages that make checkpoints/doom-arena: how the arena moves.
#   stabletrain train checkpoints/doom-arena/recipes/arena-motion.yaml
model:
  checkpoint: doom-small
data:
  record: {arena: true, episodes: 600, length: 200, seed: 0, hold_out: 10, clearance: 48}
train:
  steps: 7000
  batch_size: 8
  optimizer: soap
  lr: 1.2e-3
  warmup_steps: 50
  padding: repeat
  contexts: pool
  pool: {streams: 16, max_length: [[0, 1], [3000, 6]], sampled: 0.92}
  sharpness: {edges: 4, texture: [[0, 0], [3000, 5]]}
  log_every: 100
eval:
  every: 0
