# The last stage of checkpoints/doom-mazes: doom-arena's upsampler learns the mazes' textures.
#   stabletrain train checkpoints/doom-mazes/recipes/mazes-upsampler.yaml
model:
  checkpoint: runs/mazes-steady
data:
  record: {mazes: true, arena: {creatures: 1}, upsampling: 3, episodes: 200, length: 40, seed: 0, hold_out: 20, clearance: 48}
train:
  parts: upsampler
  steps: 1000
  batch_size: 2
  targets: 3
  optimizer: soap
  lr: 3e-3
  warmup_steps: 20
  decay_share: 0.6
  padding: repeat
  sharpness: {edges: 4, texture: 6}
  log_every: 100
eval:
  every: 0
