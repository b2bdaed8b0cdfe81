# A list of one's own, to copy: look left, a little right, and further left. A step is a name or a list of names.
out: [mouse_x_-60, mouse_x_-60, mouse_x_-100, [], mouse_x_+30, mouse_x_-100, mouse_x_-100, mouse_x_-60]
back: inverse
