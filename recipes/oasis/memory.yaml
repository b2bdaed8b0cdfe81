# Memory on Oasis, with LoopNav's poses. Training looks 96 frames further back than the context.
#   stabletrain train oasis/memory data.path=FOLDER
extends: oasis/control
methods:
  memory: {scene: false, history: 96, size: 160}
