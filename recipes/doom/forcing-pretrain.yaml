# Train a small recurrent Diffusion Forcing model from random weights, on Doom in TECO's format.
#   stabletrain record format=teco out=data/doom-teco episodes=200 length=100 "frame_size=[24,24]" clearance=40
#   stabletrain train doom/forcing-pretrain
model:
  new: {variant: rnn, width: 16, context_length: 1}
  frame_size: [24, 24]
  # Under upstream's even noise levels, few tokens have both a clear past and no picture of their own, and so short a
  # run learns to denoise but not to predict. This one trains mostly at the highest level, and draws from it in a step.
  noise: {loc: 10, scale: 3, context: false}
  sampler: {steps: 1, uncertainty_scale: 0}
data:
  path: data/doom-teco
  actions: dmlab
train:
  steps: 1400
  batch_size: 8
  optimizer: muon
  lr: 3e-3
  warmup_steps: 50
  decay_share: 0.3
  targets: 2
  contexts: real
  padding: repeat
  sharpness: {edges: 1, texture: 0}
  log_every: 100
  save_every: 200
eval:
  every: 0
