"""Parquet and Arrow files, which need the extra `arrow`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stabletrain.data.formats.file_lists import DAMAGED, reading
from stabletrain.utils.errors import UserError


def read_columns(path: Path, columns: Sequence[str], **equal_to: int) -> Any:
    """A pyarrow table, of the rows that have the values `equal_to`."""
    try:
        from pyarrow import feather, parquet
    except ImportError as error:
        raise UserError(f"Reading {path} needs pyarrow. Install it: pip install 'stabletrain[arrow]'.") from error
    with reading(path, DAMAGED):
        if path.suffix == ".arrow":
            return feather.read_table(path, columns)
        filters = [(name, "=", value) for name, value in equal_to.items()]
        return parquet.read_table(path, columns=list(columns), filters=filters or None, partitioning=None)


def as_rows(column: Any) -> np.ndarray:
    """(T,n), from a column of numbers or of lists of n."""
    values = column.to_numpy(zero_copy_only=False)
    return (np.stack(values) if values.dtype == object else values).reshape(len(values), -1)
