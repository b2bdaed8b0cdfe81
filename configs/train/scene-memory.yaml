# What arena/memory and csgo/memory share: the optimizer, contexts, losses and memory's settings.
methods:
  memory: {scene: true, disguised: 0.4}
  drift: {share: 0.375, length: 48, anchored: 6, weight: [[0, 0], [100, 0.04]], following: 2, variety: 0.6}
train:
  optimizer: adamw
  lr: 2e-4
  weight_decay: 0.01
  warmup_steps: 50
  decay_share: 0.4
  gradient_clip: 1
  ema: 0.99
  targets: 1
  contexts: pool
  pool: {streams: 4, max_length: 12, sampled: 1, whole_sampler: true}
  sharpness: {texture: 10}
