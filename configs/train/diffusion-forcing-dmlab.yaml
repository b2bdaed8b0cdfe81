# Upstream's training recipe for the recurrent DMLab model, on the paper's budget of 5,000 steps.
# A clip is the checkpoint's 4 context frames and 32 more. For the main variant, set train.targets=1.
train:
  steps: 5000
  batch_size: 32
  max_device_batch: 4
  lr: 2e-4
  beta2: 0.99
  weight_decay: 1e-3
  warmup_steps: 500
  gradient_clip: 1
  targets: 32
  contexts: real
  padding: repeat
data:
  actions: dmlab
eval:
  every: 2500
  length: 6  # of 17° each: about the angle of the paper's CS:GO loop
