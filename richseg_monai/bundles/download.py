"""Fetching Decathlon tasks from MONAI's addresses, checked against MONAI's checksums."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.request
from pathlib import Path

from ..errors import UserError, nearest_name
from ..io.atomic import PARTIAL_PREFIX, exclusive
from ..progress import progress_bar
from .tasks import BUNDLES, TASKS

TIMEOUT_SECONDS = 60


def fetch(url: str, archive: Path, md5: str) -> None:
    """Download, going on from what an earlier try left. MONAI's download_url would start again each time."""
    have = archive.stat().st_size if archive.exists() else 0
    # Asking for the last byte again keeps the range valid when the file is already whole.
    start = max(0, have - 1)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response, archive.open("ab") as file:
            start = start if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
            file.truncate(start)
            total = start + response.length if response.length else None
            with progress_bar(total=total, initial=start, desc="Downloading", unit="B", unit_scale=True) as bar:
                while chunk := response.read(1 << 20):
                    bar.update(file.write(chunk))
            if response.length:
                raise ConnectionError("the connection closed early")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"{url} could not be fetched: {error}. Run the command again to go on.") from None
    with archive.open("rb") as file:
        found = hashlib.file_digest(file, "md5").hexdigest()
    if found != md5:
        archive.unlink()
        raise UserError(f"{url} arrived with the checksum {found}, not {md5}, and was discarded. Try again.")


def download_task(name: str, folder: Path) -> None:
    key = name.rpartition("_")[2].lower() if name in BUNDLES or name.lower().startswith("task") else name.lower()
    if key in TASKS and not TASKS[key].volumes:
        print(f"This set comes from its publisher, who may ask you to register:\n  {TASKS[key].data_source}")
        print(f"Unpack it into {folder}, and train with --dataset_dir {folder}")
        return
    from monai.apps import DecathlonDataset

    tasks = {task.partition("_")[2].lower(): task for task in DecathlonDataset.resource}
    if key not in tasks:
        raise UserError(f"There is no task {name}. Did you mean {nearest_name(key, [*tasks, *TASKS])}?")
    task = tasks[key]
    if not (folder / task).exists():
        work = folder / f"{PARTIAL_PREFIX}{task}"
        with exclusive(work / "lock", folder):
            fetch(DecathlonDataset.resource[task], work / "archive.tar", DecathlonDataset.md5[task])
            with tarfile.open(work / "archive.tar") as archive:
                archive.extractall(work, filter="data")
            (work / task).rename(folder / task)
        shutil.rmtree(work)
    print(f"{task} is in {folder / task}")
