# Qbert: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, UP, RIGHT, LEFT, DOWN]
idle: [NOOP]
opposites: [[LEFT, RIGHT], [UP, DOWN]]
loop: [LEFT]
