# Reverse augmentation (DA) on the bundled Doom model.
#   stabletrain train doom/da
extends: doom/control
methods:
  reverse_augmentation: {share: 0.3}
