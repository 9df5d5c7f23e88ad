"""Atomic file writes."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(file: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `file` if the block completes."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = file.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary_path
        temporary_path.replace(file)
    finally:
        temporary_path.unlink(missing_ok=True)
