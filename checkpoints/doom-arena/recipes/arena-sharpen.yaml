# The last stage of checkpoints/doom-arena: its upsampler trains on, with more weight on texture.
#   stabletrain train checkpoints/doom-arena/recipes/arena-sharpen.yaml
extends: arena-upsampler.yaml
model:
  checkpoint: runs/arena-polish
  upsampler: {new: null}
seed: 5
train:
  steps: 7000
  lr: 3e-3
  sharpness: {texture: 6}
  save_every: 250
