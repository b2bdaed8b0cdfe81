# Memory on LoopNav, with its poses. Training looks 96 frames back: all of a TURN, and part of a long walk.
#   stabletrain train loopnav/memory data.path=FOLDER
extends: loopnav/control
methods:
  memory: {scene: true, history: 96, size: 160}
