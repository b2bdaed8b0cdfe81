# Memory on the model of oasis/doom-steady.
#   stabletrain train oasis/doom-memory
extends: oasis/doom-control
methods:
  memory: {scene: false}
