# Fine-tune the bundled arena model as arena/memory does, but without memory. Drift is on, or the picture would fade.
#   stabletrain train arena/control
extends: [data/arena, train/scene-memory]
model:
  checkpoint: doom-arena
methods:
  memory: false  # these two, even if the checkpoint has them
  long_context: false
train:
  steps: 500
  batch_size: 8
  padding: repeat
  save_every: 250
eval:
  every: 500
  validation_episodes: 16
