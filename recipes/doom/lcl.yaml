# Long context (LCL): take the bundled Doom model from 4 frames to 16.
#   stabletrain train doom/lcl
extends: doom/control
methods:
  long_context: {length: 16}
