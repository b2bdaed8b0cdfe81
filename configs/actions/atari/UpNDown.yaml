# UpNDown: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, UP, DOWN, UPFIRE, DOWNFIRE]
idle: [NOOP]
opposites: [[UP, DOWN]]
loop: [UP]
