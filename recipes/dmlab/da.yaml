# Reverse augmentation (DA) on DMLab. Forward has no inverse there, so only turns are reversed.
#   stabletrain train dmlab/da data.path=FOLDER
extends: dmlab/control
methods:
  reverse_augmentation: true
