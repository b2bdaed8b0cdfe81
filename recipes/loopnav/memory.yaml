# Memory on LoopNav, with its poses. Training remembers far enough back to reach the way out.
#   stabletrain train loopnav/memory data.path=FOLDER
extends: loopnav/control
methods:
  memory: {history: 96, size: 160}
