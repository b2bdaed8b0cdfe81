"""Files in the cache that end in a checksum of all that comes before it, so that any damage shows."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from stabletrain.utils.files import replacing

_SEAL = 4  # bytes
_AT_ONCE = 1 << 24


def _checksum(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    crc = 0
    for start in range(0, size, _AT_ONCE):
        crc = zlib.crc32(file.read(min(_AT_ONCE, size - start)), crc)
    return crc.to_bytes(_SEAL)


@contextmanager
def sealing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that NumPy can load, since its readers pass over what follows their own content."""
    with replacing(path) as partial, partial.open("w+b") as file:
        yield file
        file.write(_checksum(file, file.seek(0, 2)))


def is_sound(path: Path) -> bool:
    """False if it is missing, or not as it was written."""
    try:
        with path.open("rb") as file:
            size = file.seek(0, 2) - _SEAL
            return size > 0 and _checksum(file, size) == file.read()
    except OSError:
        return False
