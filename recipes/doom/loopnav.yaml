# loopnav/memory at the bundled model's size, on Doom in LoopNav's format. Its control has methods.memory=false.
#   stabletrain record format=loopnav out=data/doom-loops episodes=160
#   stabletrain train doom/loopnav
extends: [loopnav/memory, doom/control]
model:
  frame_size: [30, 56]
data:
  path: data/doom-loops
  record: false
methods:
  memory: {scene: true, history: 96, size: 160}  # again, since doom/control turns it off
train:
  sharpness: {texture: 10}
  steps: 400
  lr: 1e-3
  weight_decay: 0.01
  gradient_clip: 1
  decay_share: 0.4
  targets: 1
eval:
  every: 0
  loopnav: {segmenter: taught}
