# Gopher: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, UP, RIGHT, LEFT, UPFIRE, RIGHTFIRE, LEFTFIRE]
idle: [NOOP]
opposites: [[LEFT, RIGHT]]
loop: [LEFT]
