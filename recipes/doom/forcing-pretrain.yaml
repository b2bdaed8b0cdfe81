# Train a small recurrent Diffusion Forcing model from random weights, on Doom in TECO's format.
#   stabletrain record format=teco out=data/doom-teco episodes=200 length=100 "frame_size=[24,24]" clearance=40
#   stabletrain train doom/forcing-pretrain
model:
  new: {variant: rnn, width: 16, context_length: 2}
  frame_size: [24, 24]
  sampler: {steps: 4}
data:
  path: data/doom-teco
  actions: dmlab
train:
  steps: 2800
  batch_size: 6
  optimizer: muon
  lr: 3e-3
  warmup_steps: 50
  decay_share: 0.3
  targets: 2
  contexts: real
  padding: repeat
  log_every: 100
eval:
  every: 0
