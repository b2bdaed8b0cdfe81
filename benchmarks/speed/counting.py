"""Counting what a GPU would be asked for. It needs none."""

from typing import ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Count(TorchDispatchMode):
    """`operations` are the calls of torch's operators that compute or copy, and `reads` those that need an answer."""

    READS: ClassVar = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}
    FREE = ("empty", "new_empty", "_unsafe_view", "lift", "_record")
    operations = reads = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.__name__.split(".")[0]
        indices = arguments[1] if name.startswith("index") and isinstance(arguments[1], list) else []
        self.reads += name in self.READS or any(index is not None and index.dtype == torch.bool for index in indices)
        self.operations += not (operator.is_view or name in self.READS or name.startswith(self.FREE))
        return operator(*arguments, **options or {})
