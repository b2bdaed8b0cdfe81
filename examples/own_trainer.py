"""Fine-tune under your own Lightning Trainer, with your own logger, callbacks and checkpoints.

    python own_trainer.py [RECIPE]

It writes to `own-trainer/` in the working folder. Run it again to resume.
"""

import sys
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from stabletrain.training.api import components

recipe = sys.argv[1] if len(sys.argv) > 1 else "doom/control"
out = Path("own-trainer")
last = out / "last.ckpt"

# The module brings the recipe's methods, optimizer, schedule and gradient clipping, and stops at train.steps.
module, data, stability = components(recipe, methods={"inverse_prediction": True})
settings = module.settings

trainer = Trainer(
    devices=1,
    max_steps=settings.steps,
    logger=CSVLogger(out, name="logs"),
    log_every_n_steps=settings.log_every,
    callbacks=[stability, ModelCheckpoint(out, every_n_train_steps=settings.save_every, save_last=True)],
)
trainer.fit(module, data, ckpt_path=last if last.exists() else None)

if trainer.is_global_zero and not (out / "model").exists():
    module.save_model(out / "model")
    print(f"Load it with stabletrain.load('{out / 'model'}')")
