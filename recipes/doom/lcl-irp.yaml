# Long context and inverse prediction together, on the bundled Doom model.
#   stabletrain train doom/lcl-irp
extends: doom/control
methods:
  long_context: {length: 16}
  inverse_prediction: {share: 0.3, init: zeros}
