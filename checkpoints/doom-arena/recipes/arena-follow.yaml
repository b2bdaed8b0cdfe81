# The fourth stage of checkpoints/doom-arena: long rollouts that go on following their actions.
#   stabletrain train checkpoints/doom-arena/recipes/arena-follow.yaml
extends: arena-pretrain.yaml
model:
  checkpoint: runs/arena-upsampler
seed: 1  # so that it draws other windows than the stages before
methods:
  drift: {length: 64, weight: [[0, 0], [150, 0.02]], following: 0.5}
train:
  steps: 4500
  lr: 9e-4
