# Memory on the released CS:GO model, with the settings of arena/memory. The data has no poses, so they are tracked.
#   stabletrain train csgo/memory data.path=FOLDER
extends: [csgo/control, train/scene-memory]
