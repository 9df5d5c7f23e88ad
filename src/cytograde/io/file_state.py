"""Detection of changes to the files of an image while it is being read."""

import hashlib
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_SAMPLE_COUNT, _SAMPLE_BYTES = 16, 4096


def hash_stream_samples(stream: IO[bytes], sample_count: int, sample_bytes: int) -> tuple[str, int]:
    """Return a hash of evenly spaced samples, which cover a small file whole, and the size."""
    size, digest = stream.seek(0, os.SEEK_END), hashlib.sha256()
    for start in range(0, size, max(size // sample_count, sample_bytes)):
        stream.seek(start)
        digest.update(stream.read(sample_bytes))
    return digest.hexdigest()[:16], size


def _hash_file_samples(file: Path) -> str:
    with file.open("rb") as stream:
        return hash_stream_samples(stream, _SAMPLE_COUNT, _SAMPLE_BYTES)[0]


@dataclass(frozen=True)
class FileState:
    file: Path
    size: int
    modified_ns: int
    changed_ns: int  # differs after an overwrite that preserves the modification time
    sample_hash: str
    host: str

    @classmethod
    def from_file(cls, file: Path) -> FileState:
        status = file.stat()
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(file, status.st_size, *times, _hash_file_samples(file), platform.node())

    def format_signature(self) -> str:
        return f"{self.size}-{self.modified_ns}-{self.changed_ns}-{self.sample_hash}"

    def has_changed(self) -> bool:
        """A worker on another host may have a copy, so there only the content is compared."""
        status = self.file.stat()
        is_modified = status.st_mtime_ns != self.modified_ns
        if status.st_size != self.size or (is_modified and platform.node() == self.host):
            return True
        is_untouched = not is_modified and status.st_ctime_ns == self.changed_ns
        return not is_untouched and _hash_file_samples(self.file) != self.sample_hash
