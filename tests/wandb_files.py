"""Reading back the rows that a W&B run has written to disk.

A `.wandb` file is a 7-byte header, then a LevelDB log of protocol buffers. That format is W&B's own affair and may
change in any release, so only the tests read it.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BLOCK = 32 * 1024
HEADER = 7  # of the file, and of each fragment: checksum, length, type
_WHOLE, _LAST = 1, 4


def _records(content: bytes) -> Iterator[bytes]:
    at, record = HEADER, b""
    while True:
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        if at + HEADER > len(content):
            return
        checksum, length, kind = struct.unpack_from("<IHB", content, at)
        fragment = content[at + HEADER : at + HEADER + length]
        if zlib.crc32(bytes([kind]) + fragment) != checksum:  # the end of a killed run
            return
        at, record = at + HEADER + length, record + fragment
        if kind in (_WHOLE, _LAST):
            yield record
            record = b""


def read_history(path: Path) -> Iterator[dict[str, Any]]:
    from wandb.proto.wandb_internal_pb2 import Record

    for record in map(Record.FromString, _records(path.read_bytes())):
        if record.HasField("history"):
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
