# Mazes that doom-mazes has not seen (it trained on seed 0), one for each episode, so that only memory can know a
# held-out one. Recorded on first use and cached: 1.2 GB.
data:
  record: {mazes: true, upsampling: 3, episodes: 240, length: 100, seed: 1, hold_out: 4, clearance: 48}
eval:
  dino: {size: 84}
