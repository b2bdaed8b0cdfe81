# CrazyClimber: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, UP, RIGHT, LEFT, DOWN, UPRIGHT, UPLEFT, DOWNRIGHT, DOWNLEFT]
idle: [NOOP]
opposites: [[LEFT, RIGHT], [UP, DOWN], [UPLEFT, DOWNRIGHT], [UPRIGHT, DOWNLEFT]]
loop: [LEFT]
