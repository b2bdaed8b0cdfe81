# Keep the bundled Doom model from fading in long rollouts.
#   stabletrain train doom/drift
extends: doom/control
methods:
  drift: {length: 64, weight: [[0, 0], [100, 0.01]], following: 0.3, variety: [[0, 0], [200, 0.8]]}
train:
  steps: 2400
  lr: 4e-4
  decay_share: 0.5
  ema: 0.995
  pool: {streams: 8, max_length: 5, sampled: 1}
  sharpness: {texture: 3}
  save_every: 200
  log_every: 100
eval:
  protocol: replay
  every: 1200
  episodes: 32
  validation_episodes: 8
  dino: {size: 56}
