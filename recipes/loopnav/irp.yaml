# Inverse prediction (IRP) on LoopNav.
#   stabletrain train loopnav/irp data.path=FOLDER
extends: loopnav/control
methods:
  inverse_prediction: true
