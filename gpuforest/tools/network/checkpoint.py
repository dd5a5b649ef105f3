"""The file in which a run keeps its finished targets, so that it can resume after being killed.

A line of JSON describes the run. A record for each target follows, in the order of the work:
its signed importances and its R² as little-endian float64, and their CRC-32.
"""

import json
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuforest.files import StrPath, naming_full_disk, replacing
from gpuforest.tools.network.targets import TargetFit

_MAGIC = b"gpuforest network checkpoint 1\n"
_CRC_BYTES = 4


class Checkpoint:
    def __init__(self, path: StrPath, run: dict[str, Any], n_regulators: int) -> None:
        """Start a file, or check that an existing one is of this `run`."""
        self.path, self.record_bytes = Path(path), 8 * (n_regulators + 1) + _CRC_BYTES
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

    def read(self) -> Iterator[TargetFit]:
        """The finished targets, up to the first record that is torn or damaged."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            while len(record := file.read(self.record_bytes)) == self.record_bytes:
                if record != _sealed(record[:-_CRC_BYTES]):
                    return
                values = np.frombuffer(record[:-_CRC_BYTES], "<f8")
                yield TargetFit(values[:-1], values[-1])

    def written(self, fits: Iterable[TargetFit], first: int) -> Generator[TargetFit, None, None]:
        """Pass on the targets from number `first` on, each once it is in the file.

        There is no fsync, which can outlast a target. A power cut loses only the last records.
        """
        with naming_full_disk(self.path), self.path.open("rb+") as file:
            file.seek(self.start + first * self.record_bytes)
            for fit in fits:
                values = fit.importance.astype("<f8").tobytes() + struct.pack("<d", fit.r2)
                file.write(_sealed(values))
                file.flush()
                yield fit


def _sealed(values: bytes) -> bytes:
    return values + zlib.crc32(values).to_bytes(_CRC_BYTES, "little")
