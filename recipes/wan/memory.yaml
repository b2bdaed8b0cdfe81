# Add memory to the result of wan/actions.
#   stabletrain train wan/memory model.checkpoint=runs/wan-actions
extends: wan/control
methods:
  memory: {scene: false}
