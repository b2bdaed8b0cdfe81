# Keep turning left, with no inverse action at all. Length is half the circle: Doom turns 6° a step.
action: mouse_x_-60
back: onward
length: 30
