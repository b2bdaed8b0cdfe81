# The temporal-coherence loss on the bundled Doom model.
#   stabletrain train doom/coherence
extends: doom/control
methods:
  coherence: true
