# The paper's Table 1 on Doom, with coherence and memory: each method once, with and without refinement.
#   stabletrain sweep doom/table1
extends: doom/memory
data:
  record: {clearance: 68}
methods:
  memory: false
train:
  steps: 600
eval:
  episodes: 128
  distances: [lpips, mse]
sweep:
  base: true
  variants:
    Control: {}
    LCL: {methods.long_context.length: 16}
    DA: {methods.reverse_augmentation: true}
    IRP: {methods.inverse_prediction: true}
    LCL+IRP: {methods.long_context.length: 16, methods.inverse_prediction: true}
    Coherence: {methods.coherence: true}
    Memory: {methods.memory.scene: false}
  grid:
    methods.refinement: [false, true]
