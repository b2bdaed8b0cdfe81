# Memory on an NWM, with LoopNav's poses. Training looks 96 frames back: all of a TURN, and part of a long walk.
#   stabletrain train nwm/memory model.checkpoint=FILE data.path=FOLDER
extends: nwm/control
methods:
  memory: {scene: false, history: 96, size: 160}
