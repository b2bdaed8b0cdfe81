# Inverse prediction (IRP) on an Atari checkpoint.
#   stabletrain train atari/irp model.checkpoint=RUN data.path=RUN/dataset
extends: atari/control
methods:
  inverse_prediction: {share: 0.3, init: zeros}
