# The third stage of checkpoints/doom-arena: its upsampler, from random weights.
#   stabletrain train checkpoints/doom-arena/recipes/arena-upsampler.yaml
model:
  checkpoint: runs/arena-pretrain
  upsampler:
    new: {factor: 3, channels: [8, 16, 32, 32]}
    # It draws a frame in one step from the highest noise level, so it trains only there.
    sampler: {steps: 1, sigma_max: 20, order: 1}
    noise: {loc: 3, scale: 0}
data:
  record: {arena: true, upsampling: 3, episodes: 200, length: 50, seed: 0, hold_out: 10, clearance: 48}
train:
  parts: upsampler
  steps: 2000
  batch_size: 2
  targets: 3
  optimizer: soap
  lr: 4e-3
  warmup_steps: 20
  decay_share: 0.6
  padding: repeat
  sharpness: {edges: 4, texture: 3}
  log_every: 100
eval:
  every: 0
