# Breakout: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, RIGHT, LEFT]
idle: [NOOP]
opposites: [[LEFT, RIGHT]]
loop: [LEFT]
