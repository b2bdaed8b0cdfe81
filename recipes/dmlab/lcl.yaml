# Long context (LCL) on DMLab: 16 frames warm the state up, in place of 4.
#   stabletrain train dmlab/lcl data.path=FOLDER
extends: dmlab/control
methods:
  long_context: {length: 16}
