# Inverse prediction (IRP) on the bundled Doom model.
#   stabletrain train doom/irp
extends: doom/control
methods:
  inverse_prediction: {share: 0.3, init: zeros}
