# The seventh stage of checkpoints/doom-arena: walls that end, fewer creatures, and noise levels outside the sampler's.
#   stabletrain train checkpoints/doom-arena/recipes/arena-polish.yaml
extends: arena-settle.yaml
model:
  checkpoint: runs/arena-settle
  noise: {loc: -0.5, scale: 1.8}  # for the streams that are not `sampled`; refinement needs the low levels
seed: 4
data:
  # The critic asks for as many creatures as it sees, and this network can draw only bright scraps of them.
  record: {arena: {creatures: 1}}
methods:
  drift: {variety: [[2500, 0], [2550, 0.6]]}
train:
  steps: 6500
  lr: 7e-4
  decay_share: 0.6
  ema: 0.99
  pool: {sampled: 0.8}
  save_every: 250
