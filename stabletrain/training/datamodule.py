"""The LightningDataModule: the endless sequence of training samples, shared among a Trainer's ranks."""

import signal

import torch
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from stabletrain.training.samples import BatchPlan, SampleIndices, WindowSamples


def _leave_signals_to_trainer(_: int) -> None:
    """A scheduler signals loader processes too, and the trainer needs them until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


class TrainingData(LightningDataModule):
    """Batches of `samples`, in one endless epoch. `first_step` is the run's step when the Trainer's count is 0.

    Each optimizer step takes `train.batch_size` samples, whatever the Trainer's ranks and accumulation. A Trainer
    that resumes goes on with the samples of its `global_step`.
    """

    def __init__(self, samples: WindowSamples, first_step: int = 0) -> None:
        super().__init__()
        self.samples, self.first_step = samples, first_step

    def loader(self, trainer: Trainer) -> DataLoader:
        """The batches of this rank of `trainer`."""
        train = self.samples.train
        plan = BatchPlan.accumulating(train, trainer.world_size, trainer.accumulate_grad_batches)
        step = self.first_step + trainer.global_step
        return DataLoader(
            self.samples,
            plan.device_batch,
            sampler=SampleIndices(train.batch_size, plan.places(trainer.global_rank), step),
            num_workers=train.speed.workers,
            worker_init_fn=_leave_signals_to_trainer,
            pin_memory=trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # or the loader draws a seed from the program's own generator
        )

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        return self.loader(self.trainer)
