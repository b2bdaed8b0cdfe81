# A new maze for every episode, so that only memory can know a held-out one. Recorded on first use and cached: 1.1 GB.
data:
  record: {mazes: true, arena: {creatures: 2}, upsampling: 3, episodes: 144, length: 150, seed: 1, hold_out: 2, clearance: 48}
eval:
  dino: {size: 84}
