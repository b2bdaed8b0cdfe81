# Inverse prediction (IRP) on the released CS:GO model.
#   stabletrain train csgo/irp data.path=FOLDER
extends: csgo/control
methods:
  inverse_prediction: {share: 0.3, init: zeros}
