# Turn left, and come back half a step out of phase, so that no earlier frame is the answer until the last.
action: mouse_x_-60
half_step: mouse_x_+30
length: 16
