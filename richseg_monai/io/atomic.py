"""Writing files so that a kill or a full disk leaves nothing broken under a final name."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from ..errors import UserError

PARTIAL_PREFIX = ".partial-"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_file(path: Path, shared: bool = False) -> Iterator[BinaryIO]:
    """A hidden file that takes the name once it is whole.

    A rerun reuses what a kill left behind. Pass `shared` where no lock keeps other processes from the same name.
    """
    partial = path.with_name(PARTIAL_PREFIX + digest(os.fsencode(path.name))[:16] + (f"-{os.getpid()}" * shared))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


@contextmanager
def exclusive(lock_file: Path, folder: Path) -> Iterator[None]:
    """Keep a second process out of a folder. The system frees the lock when its holder dies."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by another process. Wait for it, or choose another folder.") from None
    with held:
        yield
