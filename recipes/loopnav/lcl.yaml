# Long context (LCL) on LoopNav: the 32 frames that its authors' baselines see.
#   stabletrain train loopnav/lcl data.path=FOLDER
extends: loopnav/control
methods:
  long_context: {length: 32}
