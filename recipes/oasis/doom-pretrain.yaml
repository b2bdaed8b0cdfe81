# Train a small model of Oasis's shape on Doom, from random weights, over the latents of oasis/doom-autoencoder.
#   stabletrain train oasis/doom-pretrain
extends: train/small-oasis
model:
  autoencoder: runs/oasis-doom-autoencoder
  # It draws a frame in one step from the highest noise level, so most of training happens there.
  noise: {loc: 7, scale: 2, context: false}
  sampler: {steps: 1}
train:
  steps: 7200
  batch_size: 16
  optimizer: soap
  lr: 3e-3
  warmup_steps: 50
  decay_share: 0.6
  padding: repeat
  contexts: pool
  pool:
    streams: 16
    max_length: [[4000, 1], [6000, 6]]
  log_every: 100
eval:
  every: 0
