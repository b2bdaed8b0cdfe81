# KungFuMaster: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, UP, RIGHT, LEFT, DOWN, DOWNRIGHT, DOWNLEFT, RIGHTFIRE, LEFTFIRE, DOWNFIRE, UPRIGHTFIRE,
        UPLEFTFIRE, DOWNRIGHTFIRE, DOWNLEFTFIRE]
idle: [NOOP]
opposites: [[LEFT, RIGHT], [UP, DOWN]]
loop: [LEFT]
