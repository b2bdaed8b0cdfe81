# Fine-tune the model of oasis/doom-sharpen with no method.
#   stabletrain train oasis/doom-control
extends: data/doom-32x56
model:
  checkpoint: runs/oasis-doom-sharpen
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
methods: {memory: false, long_context: false}  # even if the checkpoint has them
