# Doom episodes that the bundled model has not seen (it trained on seed 0), recorded on first use and cached.
data:
  record: {episodes: 320, length: 100, seed: 1}
eval:
  dino: {size: 112}  # already almost four times the frames' own size
