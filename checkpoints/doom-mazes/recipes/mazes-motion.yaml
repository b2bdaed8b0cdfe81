# The first stage of checkpoints/doom-mazes: how any texture moves, from real frames and then from short rollouts.
#   stabletrain train checkpoints/doom-mazes/recipes/mazes-motion.yaml
model:
  checkpoint: doom-arena
data:
  record: {mazes: true, arena: {creatures: 1}, episodes: 640, length: 100, seed: 0, hold_out: 20, clearance: 48}
methods:
  drift: false
train:
  steps: 7000
  batch_size: 8
  optimizer: soap
  lr: 1.5e-3
  warmup_steps: 50
  ema: 0.995
  padding: repeat
  contexts: pool
  pool: {streams: 16, max_length: [[0, 1], [3000, 1], [6000, 5]], sampled: 0.92}
  sharpness: {edges: 4, texture: [[0, 0], [3000, 0], [6000, 5]]}
  save_every: 250
  log_every: 50
eval:
  every: 0
  episodes: 2
  validation_episodes: 2
  distances: mse
