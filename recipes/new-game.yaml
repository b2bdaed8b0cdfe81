# From recordings of any game to a base model, a fine-tune with memory, its control, and their comparison.
#   stabletrain train new-game data.path=data/room minutes=30
# The frame size, the actions, the loop, the network, the rates and the steps are found when it starts.
minutes: 60
model:
  # It draws a frame in one step from the highest noise level, so most of training happens there.
  noise: {loc: 3.2, scale: 2.2, context: false}
  sampler: {steps: 1, sigma_max: 20, s_cond: 0}
train:
  optimizer: soap
  warmup_steps: 10
  decay_share: 0.4
  padding: repeat
  contexts: pool
eval:
  every: 10000
  validation_episodes: 8
  distances: [dino, mse]
  dino: {size: 84}
sweep:
  base: true
  pretrain:
    train: {warmup_steps: 50, decay_share: 0.6, pool: {streams: 16}, sharpness: true, log_every: 50}
  variants:
    Control: &tuning
      train: {pool: {streams: 4, max_length: 16, sampled: 0.92}, sharpness: true}
    Memory:
      <<: *tuning
      methods: {memory: {disguised: 0.4}}
