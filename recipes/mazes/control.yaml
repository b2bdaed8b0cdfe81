# Fine-tune the bundled maze model as mazes/memory does, but without memory. Drift is on, or the picture would fade.
#   stabletrain train mazes/control
extends: data/mazes
model:
  checkpoint: doom-mazes
methods:
  memory: false  # these two, even if the checkpoint has them
  long_context: false
  drift: {share: 0.5, length: 32, anchored: 8, weight: 0.016, following: 1.5, likeness: 0.2, shapes: 2, variety: 0.6}
train:
  continue_critics: true
  steps: 600
  batch_size: 8
  optimizer: soap
  lr: 1e-3
  warmup_steps: 20
  decay_share: 0.6
  ema: 0.95
  padding: repeat
  contexts: pool
  pool: {streams: 3, max_length: 12, sampled: 1, whole_sampler: true}
  sharpness: {edges: 4, texture: 3}
  save_every: 100
eval:
  protocol: revisit
  resolution: dynamics
  episodes: 24
  every: 300
  validation_episodes: 16
