# Fine-tune the bundled arena model as it was trained. Drift is on, since without it the picture fades.
#   stabletrain train arena/control
extends: data/arena
model:
  checkpoint: doom-arena
methods:
  drift: {length: 64, weight: [[0, 0], [100, 0.02]]}
  memory: false  # these two, even if the checkpoint has them
  long_context: false
train:
  steps: 500
  batch_size: 8
  optimizer: soap
  lr: 2e-4
  warmup_steps: 100  # a new critic has yet to learn
  decay_share: 0.4
  ema: 0.99
  padding: repeat
  contexts: pool
  pool: {streams: 4, max_length: 6, sampled: 1, whole_sampler: true}
  sharpness: {texture: 4}
  save_every: 250
eval:
  every: 500
  validation_episodes: 16
