# Pong: the Arcade Learning Environment's minimal action set, in its order.
kind: discrete
names: [NOOP, FIRE, RIGHT, LEFT, RIGHTFIRE, LEFTFIRE]
idle: [NOOP]
opposites: [[LEFT, RIGHT]]
loop: [LEFT]
