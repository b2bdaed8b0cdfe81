# Freeway: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, UP, DOWN]
idle: [NOOP]
opposites: [[UP, DOWN]]
loop: [UP]
