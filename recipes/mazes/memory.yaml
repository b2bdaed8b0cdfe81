# Memory on the bundled maze model. Its control is mazes/control.
#   stabletrain train mazes/memory
extends: mazes/control
methods:
  memory: {disguised: 0.4}
