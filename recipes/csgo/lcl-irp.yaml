# Long context and inverse prediction together, on the released CS:GO model.
#   stabletrain train csgo/lcl-irp data.path=FOLDER
extends: csgo/control
methods:
  long_context: {length: 16}
  inverse_prediction: {share: 0.3, init: zeros}
