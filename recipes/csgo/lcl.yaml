# Long context (LCL): take the released CS:GO model from 4 frames to 16.
#   stabletrain train csgo/lcl data.path=FOLDER
extends: csgo/control
methods:
  long_context: {length: 16}
