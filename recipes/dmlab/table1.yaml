# The DMLab half of the paper's Table 1: each method once, with and without refinement.
#   stabletrain sweep dmlab/table1 data.path=FOLDER
extends: dmlab/control
sweep:
  base: true
  paper: dmlab
  variants:
    Control: {}
    DA: {methods.reverse_augmentation: true}
    IRP: {methods.inverse_prediction: true}
  grid:
    methods.refinement: [false, true]
