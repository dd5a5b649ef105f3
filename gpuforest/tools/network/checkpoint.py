"""The file in which a run keeps its finished targets, so that it can resume after being killed.

A line of JSON describes the run. A record for each target follows, in the order of the work:
its importances as little-endian float64, and their CRC-32.
"""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gpuforest.files import StrPath, naming_full_disk, replacing

_MAGIC = b"gpuforest network checkpoint 1\n"
_CRC_BYTES = 4


class Checkpoint:
    def __init__(self, path: StrPath, run: dict[str, Any], n_regulators: int) -> None:
        """Start a file, or check that an existing one is of this `run`."""
        self.path, self.record_bytes = Path(path), 8 * n_regulators + _CRC_BYTES
        if not self.path.exists():
            with replacing(path) as scratch:
                scratch.write_bytes(_MAGIC + json.dumps(run).encode() + b"\n")
        with self.path.open("rb") as file:
            try:
                earlier = json.loads(file.readline()) if file.read(len(_MAGIC)) == _MAGIC else None
            except ValueError:
                earlier = None
            self.start = file.tell()
        if not isinstance(earlier, dict):
            raise ValueError(f"{path} is not a network's checkpoint. Move it away, or delete it.")
        if changed := [name for name in run if repr(earlier.get(name)) != repr(run[name])]:
            raise ValueError(
                f"Cannot resume from {path}, which was made with other {' and '.join(changed)}. "
                "Repeat the earlier run as it was, or delete that file to start afresh."
            )

    def read_into(self, table: np.ndarray) -> int:
        """Fill the rows of the finished targets and count them. A torn record ends the count."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            for number, row in enumerate(table):
                record = file.read(self.record_bytes)
                values = record[:-_CRC_BYTES]
                if len(record) < self.record_bytes or record != _sealed(values):
                    return number
                row[:] = np.frombuffer(values, "<f8")
        return len(table)

    def write(self, number: int, row: np.ndarray) -> None:
        with naming_full_disk(self.path), self.path.open("rb+") as file:
            file.seek(self.start + number * self.record_bytes)
            file.write(_sealed(row.astype("<f8").tobytes()))
            file.flush()
            os.fsync(file.fileno())


def _sealed(values: bytes) -> bytes:
    return values + zlib.crc32(values).to_bytes(_CRC_BYTES, "little")
