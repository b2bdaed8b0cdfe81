# The paper's Table 1 and Figure 5: train each method once, and score it with and without refinement.
#   stabletrain sweep csgo/table1 data.path=FOLDER
# For its other columns, add "eval.distances=[lpips,met3r,dino]" eval.fvd=true. MEt3R needs your own installation.
extends: csgo/control
eval:
  length: [16, 4, 8, 12, 24]
sweep:
  base: true
  paper: csgo
  variants:
    Control: {}
    LCL: {methods.long_context.length: 16}
    IRP: {methods.inverse_prediction: true}
  grid:
    methods.refinement: [false, true]
