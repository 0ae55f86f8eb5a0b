"""A folder of results in which only our own, unedited files are ever replaced.

A journal in its `.richseg` subfolder has a JSON line for each file that we wrote, with the file's checksum.
The line is written before the file, so a kill between the two cannot make our own file look foreign.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import UserError
from .atomic import digest, exclusive, file_digest, write_atomically

STATE_FOLDER = ".richseg"

type Entry = dict[str, Any]


def read_journals(folder: Path) -> Iterator[Entry]:
    for journal in sorted((folder / STATE_FOLDER).glob("journal-*.jsonl")):
        for line in journal.read_bytes().splitlines():
            with suppress(json.JSONDecodeError):  # A kill can cut a line short.
                yield json.loads(line)


def files_written_in(folder: Path) -> set[Path]:
    return {folder / entry["file"] for entry in read_journals(folder)}


class OutputFolder:
    """Each `writer`, such as a rank under torchrun, has its own journal and lock."""

    def __init__(self, root: Path, writer: int = 0) -> None:
        if root.exists() and not root.is_dir():
            raise UserError(f"{root} is a file. Name a folder for the results.")
        self.root = root
        self.journal = root / STATE_FOLDER / f"journal-{writer}.jsonl"
        self.journal_lock = threading.Lock()
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in read_journals(root):
            self.entries[entry["file"]].append(entry)

    def locked(self) -> AbstractContextManager[None]:
        return exclusive(self.journal.with_suffix(".lock"), self.root)

    def records_of(self, name: str) -> list[Entry]:
        """What was noted when the file's present content was written; nothing if there is no file yet."""
        path = self.root / name
        if not os.path.lexists(path):
            return []
        if self.entries[name] and path.is_file():
            checksum = file_digest(path)
            if matching := [entry for entry in self.entries[name] if entry["sha256"] == checksum]:
                return matching
        why = "was edited after RichSeg wrote it" if self.entries[name] else "was not written by RichSeg"
        raise UserError(f"{path} {why}, so it is not overwritten. Move it away to get a new one.")

    def write(self, name: str, content: bytes, **notes: Any) -> None:
        self.records_of(name)
        entry = {"file": name, "sha256": digest(content), **notes}
        self.journal.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.journal_lock, self.journal.open("a") as journal:
                journal.write(f"\n{json.dumps(entry)}")
                self.entries[name].append(entry)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.root / name)) from None
        write_atomically(self.root / name, content)

    def write_beside(self, name: str, content: bytes) -> Path:
        """Write a table or report, as NAME-2 and so on if somebody else's file has the name."""
        wanted = Path(name)
        for number in count(1):
            with suppress(UserError):
                free = name if number == 1 else f"{wanted.stem}-{number}{wanted.suffix}"
                self.write(free, content)
                break
        return self.root / free
