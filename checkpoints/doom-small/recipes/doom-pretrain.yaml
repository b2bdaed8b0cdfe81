# Train the bundled model, checkpoints/doom-small, from random weights.
#   stabletrain train checkpoints/doom-small/recipes/doom-pretrain.yaml
model:
  new: {variant: csgo, cond_channels: 128, channels: [32, 32, 64], depth: 1}
  # It draws a frame in one step from the highest noise level, so most of training happens there.
  noise: {loc: 3.2, scale: 2.2, context: false}
  sampler: {steps: 1, sigma_max: 20, s_cond: 0}
data:
  record: {episodes: 500, length: 200, seed: 0, hold_out: 10}
train:
  steps: 9500
  batch_size: 8
  optimizer: soap
  lr: 1.5e-3
  warmup_steps: 50
  decay_share: 0.68
  padding: repeat
  # First learn motion from real frames; then to live on its own outputs, and keep their texture.
  # Shorter streams and a lighter texture loss at the end win back accuracy over the first few frames.
  contexts: pool
  pool:
    streams: 16
    max_length: [[2999, 1], [5299, 24], [7200, 24], [7400, 9]]
    sampled: [[2999, 0], [3000, 0.92]]
  sharpness:
    edges: 4
    texture: [[2999, 0], [3000, 13], [7200, 13], [7400, 7]]
  log_every: 100
eval:
  every: 0
