# Memory on the bundled Doom model.
#   stabletrain train doom/memory
extends: doom/control
methods:
  memory: true
