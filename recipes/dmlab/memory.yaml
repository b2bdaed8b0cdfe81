# Memory on DMLab. The data has no poses, so they are added up from the actions.
#   stabletrain train dmlab/memory data.path=FOLDER
extends: dmlab/control
methods:
  memory: {scene: false}
