# Memory with a scene, on the bundled arena model. Its control is the same with methods.memory=false.
#   stabletrain train arena/memory
extends: [arena/control, train/scene-memory]
train:
  steps: 2000
eval:
  protocol: replay
  every: 1000
