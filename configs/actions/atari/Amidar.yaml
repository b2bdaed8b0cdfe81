# Amidar: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, UP, RIGHT, LEFT, DOWN, UPFIRE, RIGHTFIRE, LEFTFIRE, DOWNFIRE]
idle: [NOOP]
opposites: [[LEFT, RIGHT], [UP, DOWN]]
loop: [LEFT]
