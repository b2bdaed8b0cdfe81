# Inverse prediction (IRP) on DMLab. It reverses every action.
#   stabletrain train dmlab/irp data.path=FOLDER
extends: dmlab/control
methods:
  inverse_prediction: true
