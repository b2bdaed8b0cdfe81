# Memory with a scene, on the bundled arena model. Its control is arena/control.
#   stabletrain train arena/memory
extends: [arena/control, train/scene-memory]
eval:
  protocol: replay
