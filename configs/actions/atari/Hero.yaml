# Hero: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, UP, RIGHT, LEFT, DOWN, UPRIGHT, UPLEFT, DOWNRIGHT, DOWNLEFT, UPFIRE, RIGHTFIRE,
        LEFTFIRE, DOWNFIRE, UPRIGHTFIRE, UPLEFTFIRE, DOWNRIGHTFIRE, DOWNLEFTFIRE]
idle: [NOOP]
opposites: [[LEFT, RIGHT], [UP, DOWN], [UPLEFT, DOWNRIGHT], [UPRIGHT, DOWNLEFT]]
loop: [LEFT]
