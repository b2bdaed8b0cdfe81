# Memory on the released CS:GO model. The data has no poses, so they are added up from the actions.
#   stabletrain train csgo/memory data.path=FOLDER
extends: csgo/control
methods:
  memory: true
