# Fine-tune the model of oasis/doom-steady as it was trained, with drift.
#   stabletrain train oasis/doom-control
extends: data/doom-32x56
model:
  checkpoint: runs/oasis-doom-steady
train:
  steps: 600
  batch_size: 8
  optimizer: soap
  lr: 1.2e-3
  warmup_steps: 30
  decay_share: 0.6
  padding: repeat
  contexts: pool
  pool: {streams: 4, max_length: 12}
  sharpness: {edges: 4, texture: 7}
  save_every: 200
  log_every: 50
eval:
  every: 0
  distances: [lpips, mse]
methods:
  drift: {share: 0.25, length: 40, weight: [[0, 0], [100, 0.015]], following: 5}
  memory: false  # these two, even if the checkpoint has them
  long_context: false
