"""Measure what the docs claim of kills, full disks, false headers, growth and large data. Linux only."""

import argparse
import gzip
import json
import os
import random
import resource
import shutil
import struct
import subprocess
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from measuring.processes import RICHSEG, bundle_run, generated, timed

QUICK = {"pretrained": False, "device": "cpu", "image_size": "[64,64]", "network_def#encoder": "plain"}
KILLS = 20


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def training(work: Path, output: Path, epochs: int = 50) -> list[str]:
    data = generated(work, "tiny", 40)
    return bundle_run("training", "rich_unet_cvc", dataset_dir=data, output_dir=output, epochs=epochs, **QUICK)


def picture_bundle(work: Path) -> Path:
    if not (work / "whole" / "test").exists():
        timed(training(work, work / "whole"))
    return work / "whole"


def visible_files(folder: Path) -> dict[Path, Path]:
    files = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
    return {name: file for name, file in files.items() if not any(part.startswith(".") for part in name.parts)}


def check_run(folder: Path) -> None:
    import torch

    for name, file in visible_files(folder).items():
        if name.suffix == ".pt":
            torch.load(file, weights_only=True)
        elif name.suffix == ".json":
            json.loads(file.read_bytes())
        elif name.suffix in (".csv", ".html", ".md"):
            assert file.read_text().rstrip(" ").endswith(("\n", "</html>")), file


def kill_repeatedly(command: list[str], started: str, longest: float, check: Callable[[], None]) -> int:
    """Kill at random moments after the work has begun, then let it finish. Returns how many kills landed."""
    moments, landed = random.Random(0), 0
    for _ in range(KILLS):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            assert process.stderr
            printed = b""
            while started.encode() not in printed and (more := os.read(process.stderr.fileno(), 4096)):
                printed += more
            time.sleep(moments.uniform(0, longest))
            process.kill()
        check()
        if process.returncode == 0:
            return landed
        landed += 1
    timed(command)
    return landed


def same_masks(folder: Path, reference: Path) -> int:
    masks = {name: file for name, file in visible_files(folder).items() if name.suffix == ".png"}
    assert all(file.read_bytes() == (reference / name).read_bytes() for name, file in masks.items())
    return len(masks)


def same_weights(first: Path, second: Path) -> bool:
    return (first / "models/model.pt").read_bytes() == (second / "models/model.pt").read_bytes()


def kills(work: Path) -> None:
    bundle, run = picture_bundle(work), fresh(work / "killed")
    landed = kill_repeatedly(training(work, run), "Checking", 2.0, lambda: check_run(run))
    print(f"Training: {landed} kills, no broken file; same weights as a whole run: {same_weights(run, bundle)}")
    images, masks = generated(work, "tiny", 10_000) / "images", fresh(work / "masks")
    timed([*RICHSEG, "predict", bundle, images, fresh(work / "reference")])
    command = [*RICHSEG, "predict", str(bundle), str(images), str(masks)]
    counts: list[int] = []
    landed = kill_repeatedly(command, "Segmenting", 1.0, lambda: counts.append(same_masks(masks, work / "reference")))
    final = same_masks(masks, work / "reference")
    print(f"Inference: {landed} kills, after which {counts[-1]} masks were whole; the rerun made it {final} of 10000")


def full_disk(work: Path) -> None:
    """Needs the right to mount a small file system."""
    bundle, images, disk = picture_bundle(work), generated(work, "tiny", 1000) / "images", work / "disk"
    timed([*RICHSEG, "predict", bundle, images, fresh(work / "reference")])
    disk.mkdir(exist_ok=True)
    for size, command in (
        ("1m", [*RICHSEG, "predict", bundle, images, disk / "masks"]),
        ("60m", training(work, disk / "run")),
    ):
        timed(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk])
        try:
            output = timed(command, check=False).output
            assert "No space left" in output and "Traceback" not in output, output
            check_run(disk)
            whole = same_masks(disk / "masks", work / "reference")
            timed(["mount", "-o", "remount,size=1g", disk])
            timed(command)
            done = (
                same_weights(disk / "run", bundle) if size == "60m" else same_masks(disk / "masks", work / "reference")
            )
            print(f"Full disk: {output.splitlines()[-1]}\n  whole masks: {whole}; after the rerun: {done}")
        finally:
            timed(["umount", disk])


def false_headers(work: Path) -> None:
    import nibabel as nib

    from richseg_monai.errors import UserError
    from richseg_monai.io import as_source, read_scan

    folder = work / "false"
    files: dict[str, bytes] = {}
    for side in (1200, 2000):
        header = nib.Nifti1Header()
        header.set_data_shape((side,) * 3)
        content = header.binaryblock + random.randbytes(20_000_000)
        files |= {f"{side}.nii": content, f"{side}.nii.gz": gzip.compress(content, 1)}
        nrrd = f"NRRD0004\ntype: short\ndimension: 3\nsizes: {side} {side} {side}\nendian: little\nencoding: gzip\n\n"
        files[f"{side}.nrrd"] = nrrd.encode() + files[f"{side}.nii.gz"]
    for side in (13_000, 14_000):
        png = bytearray(next((generated(work, "tiny", 40) / "images").iterdir()).read_bytes())
        png[16:24] = struct.pack(">II", side, side)
        png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
        files[f"{side}.png"] = bytes(png)
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_DATA, (2_000_000_000,) * 2)
        for name in files:
            started = time.perf_counter()
            try:
                print(f"NOT REFUSED: {read_scan(as_source(folder / name))}")
            except UserError as error:
                print(f"{time.perf_counter() - started:.3f} s: {error}", flush=True)
        os._exit(0)
    os.wait()


def growth(work: Path) -> None:
    volumes = work / "volumes"
    if not (volumes / "test").exists():
        data = generated(work, "ct", 4, 30)
        timed(bundle_run("training", "rich_unet_liver", dataset_dir=data, output_dir=volumes, max_minutes=0.7))
    inputs = [(f"{depth} slices", volumes, generated(work, "ct", 1, depth)) for depth in (100, 1000)]
    inputs += [(f"{count} pictures", picture_bundle(work), generated(work, "tiny", count)) for count in (1000, 10_000)]
    for name, bundle, data in inputs:
        timing = timed([*RICHSEG, "predict", bundle, data / "images", fresh(work / "masks")])
        print(f"{name}: {timing.seconds:.1f} s, {timing.gigabytes:.2f} GB")


def large_data(work: Path) -> None:
    """Twenty CTs of 512×512×1,000 are 10.5 GB of voxels."""
    data, cache = generated(work, "ct", 20, 1000), fresh(work / "large-cache")
    # One scan each to validate and test: they go one at a time, so more would only take longer.
    subsets = ["validation", "test", *["train"] * 18]
    (work / "large.csv").write_text("image,subset\n" + "".join(f"ct_{n:03},{name}\n" for n, name in enumerate(subsets)))
    for attempt in ("first", "second"):
        options = {"dataset_dir": data, "cache_dir": cache, "max_minutes": 0.2, "split": work / "large.csv"}
        command = bundle_run("training", "rich_unet_liver", output_dir=fresh(work / "large"), **options)
        started, first_step, peak, log = time.perf_counter(), 0.0, 0, work / "large.log"
        with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
            while process.poll() is None and not (first_step and attempt == "second"):
                status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2]
                peak = max(peak, int(status.split()[0]) if status else 0)
                if not first_step and b"Training:" in log.read_bytes():
                    first_step = time.perf_counter() - started
                time.sleep(0.02)
            process.kill()
        assert attempt == "second" or process.returncode == 0, log.read_text()
        print(f"{attempt} run: first step after {first_step:.1f} s, peak private memory {peak * 1024 / 1e9:.2f} GB")


def main() -> None:
    checks = {check.__name__: check for check in (false_headers, growth, large_data, kills, full_disk)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--work", type=Path, default=Path("benchmark"))
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    for name in arguments.only:
        checks[name](arguments.work.resolve())


if __name__ == "__main__":
    main()
