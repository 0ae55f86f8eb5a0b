"""Time RichSeg beside stock MONAI and nnU-Net, and print the table. Run nothing else meanwhile."""

import argparse
import csv
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from measuring.nnunet import NnUNet
from measuring.processes import RICHSEG, ROOT, Timing, bundle_run, generated, script, timed

from richseg_monai.bundles import find_bundle

NETWORKS = {"rich_unet": "Rich-U-Net", "sab_net": "SAB-Net"}
CTS, HEARTS, TRAINING_SECONDS = 3, 3, 25
TRAINING_DATA = {"cvc": ("small", 64, 0), "liver": ("ct", 4, 30), "heart": ("heart", 4, 30)}
COLUMNS = ("Work", "Network", "Peer", "RichSeg", "Ratio in bfloat16", "Ratio in float32", "Notes")

type Row = tuple[str, ...]


def last_line(timing: Timing) -> Any:
    return json.loads(timing.output.splitlines()[-1])


def cost(timing: Timing) -> str:
    return f"{timing.seconds:.1f} s, {timing.gigabytes:.1f} GB"


class Benchmark:
    """Each public method is a section, and yields its rows."""

    def __init__(self, work: Path, device: str, heart: Path | None, networks: list[str]) -> None:
        self.work, self.device, self.heart_data = work, device, heart
        self.networks = {network: NETWORKS[network] for network in networks}
        self.machine = last_line(timed(script("probes", "machine", device)))
        self.precisions = ("auto", "float32") if self.machine["bfloat16"] else ("float32",)

    def _ratios(self, ratios: Iterable[float]) -> list[str]:
        """From a ratio for each of the precisions, the cells for bfloat16 and for float32."""
        return ["", *(f"{ratio:.1f}x" for ratio in ratios)][-2:]

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name

    def _bundle(self, name: str) -> Path:
        """Briefly trained, so that the masks have foreground and cost what real ones do."""
        folder = self.work / "bundles" / name
        if not (folder / "test").exists():
            data = generated(self.work, *TRAINING_DATA[name.rpartition("_")[2]])
            options = {"epochs": 1, "train#dataloader#epoch_images": [480, 480], "pretrained": False}
            options |= {"cache_dir": self.work / "cache", "learning_rate": 3e-3, "device": self.device}
            timed(bundle_run("training", name, dataset_dir=data, output_dir=folder, **options))
        return folder

    def _ours(self, bundle: Path, images: Path, precision: str, short: bool = False) -> Timing:
        options = {"precision": precision, "device": self.device}
        output = self._fresh(f"masks-{precision}")
        if short:
            return timed([*RICHSEG, "predict", bundle, images, output, *(f"--{k}={v}" for k, v in options.items())])
        return timed(bundle_run("inference", bundle, dataset_dir=images, output_dir=output, **options))

    def _against_stock(self, work: str, task: str, images: Path, short: bool = False) -> Iterator[Row]:
        for network, title in self.networks.items():
            bundle = self._bundle(f"{network}_{task}")
            ours = [self._ours(bundle, images, precision, short) for precision in self.precisions]
            stock = timed(script("stock", "predict", bundle, images, self._fresh("masks-stock"), self.device))
            first, *others = (self.work / f"masks-{name}" for name in (*self.precisions, "stock"))
            dice = {other.name[6:]: last_line(timed(script("probes", "agreement", first, other))) for other in others}
            notes = "Dice " + ", ".join(f"{value:.4f} with {other}" for other, value in dice.items())
            ratios = self._ratios(stock.seconds / timing.seconds for timing in ours)
            yield work, title, f"stock: {cost(stock)}", cost(ours[0]), *ratios, notes

    def _inside(self, bundle: Path, images: Path) -> dict[str, float]:
        return last_line(timed(script("probes", "inside", bundle, images, self._fresh("masks-auto"), self.device)))

    def ct(self) -> Iterator[Row]:
        images = generated(self.work, "ct", CTS, 300) / "images"
        yield from self._against_stock(f"{CTS} CTs of 512×512×300, `run inference`", "liver", images)
        for network, title in self.networks.items():
            found = self._inside(self._bundle(f"{network}_liver"), images)
            notes = f"{found['outside']:.0%} outside the network"
            yield "Each of those CTs, without start-up", title, "", f"{found['seconds']:.1f} s", "", "", notes

    def pictures(self) -> Iterator[Row]:
        for work, kind, count in (("1,000 PNGs of 384×288", "small", 1000), ("50 JPEGs of 4,000×3,000", "large", 50)):
            yield from self._against_stock(
                f"{work}, `run inference`", "cvc", generated(self.work, kind, count) / "images"
            )
        one = generated(self.work, "small", 1) / "images"
        yield from self._against_stock("One PNG, `richseg predict`", "cvc", one, short=True)

    def _heart_scans(self, count: int) -> tuple[Path, Path]:
        """A folder of that many scans, and the folder of their masks."""
        if not self.heart_data:
            data = generated(self.work, "heart", count, 115)
            return data / "images", data / "masks"
        folder = self._fresh(f"hearts-{count}")
        folder.mkdir(parents=True)
        for scan in sorted((self.heart_data / "imagesTr").glob("[!.]*"))[:count]:
            (folder / scan.name).symlink_to(scan.resolve())
        return folder, self.heart_data / "labelsTr"

    def heart(self) -> Iterator[Row]:
        (one, _), (several, masks) = self._heart_scans(1), self._heart_scans(HEARTS)
        peer = NnUNet(self.work / "nnunet", sorted(several.iterdir()), masks)
        theirs = [peer.predict(sorted(folder.iterdir()), self.device) for folder in (one, several)]
        their_scan = (theirs[1].seconds - theirs[0].seconds) / (HEARTS - 1)
        notes = f"nnU-Net's network is larger: {peer.parameters / 1e6:.0f} M parameters"
        many = self._heart_scans(4 * HEARTS)[0]
        for network, title in self.networks.items():
            bundle = self._bundle(f"{network}_heart")
            first, more = ([self._ours(bundle, scans, p, short=True) for p in self.precisions] for scans in (one, many))
            ratios = self._ratios(theirs[0].seconds / ours.seconds for ours in first)
            yield (
                "One heart scan, `richseg predict`",
                title,
                f"nnU-Net: {cost(theirs[0])}",
                cost(first[0]),
                *ratios,
                notes,
            )
            each = [(b.seconds - a.seconds) / (4 * HEARTS - 1) for a, b in zip(first, more, strict=True)]
            ratios = self._ratios(their_scan / seconds for seconds in each)
            yield "Each further heart scan", title, f"nnU-Net: {their_scan:.1f} s", f"{each[0]:.2f} s", *ratios, notes

    def _training_rate(self, name: str, data: Path, precision: str) -> float:
        folder = self._fresh("training")
        options = {"max_minutes": TRAINING_SECONDS / 60, "fold": "all", "pretrained": False, "device": self.device}
        timed(bundle_run("training", name, dataset_dir=data, output_dir=folder, precision=precision, **options))
        with (folder / "history.csv").open() as file:
            rates = [float(row["images_per_second"]) for row in csv.DictReader(file)]
        return statistics.harmonic_mean(rates[1:] or rates)

    def training(self) -> Iterator[Row]:
        data = generated(self.work, "small", 64)
        for network, title in self.networks.items():
            name = f"{network}_cvc"
            rates = [self._training_rate(name, data, precision) for precision in self.precisions]
            stock = last_line(timed(script("stock", "train", find_bundle(name), data, TRAINING_SECONDS, self.device)))
            ratios = self._ratios(rate / stock for rate in rates)
            notes = f"400 epochs of 490 frames: {400 * 490 / rates[0] / 60:.1f} min of steps"
            yield "Training, images a second", title, f"stock: {stock:.1f}", f"{rates[0]:.1f}", *ratios, notes

    def score(self) -> Iterator[Row]:
        data = generated(self.work, "ct", CTS, 300)
        self._ours(self._bundle("rich_unet_liver"), data / "images", "auto")
        folders = self.work / "masks-auto", data / "masks"
        ours, stock = (
            timed([*RICHSEG, "score", *folders, self._fresh("scores")]),
            timed(script("stock", "score", *folders)),
        )
        ratio = f"{stock.seconds / ours.seconds:.1f}x"
        yield f"{CTS} CTs, `richseg score`", "", f"MONAI's metrics: {cost(stock)}", cost(ours), "", ratio, ""

    def label(self) -> Iterator[Row]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        images = generated(self.work, "ct", CTS, 300) / "images"
        bundles = {title: self._bundle(f"{network}_liver") for network, title in self.networks.items()}
        studies = shutil.copytree(images, self._fresh("studies"))
        command: list[Any] = [
            ROOT / "scripts/monai_label.sh",
            *bundles.values(),
            studies,
            f"--port={port}",
            f"--app={self.work}/app",
        ]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            for title, bundle in bundles.items():
                latencies = [self._request(port, bundle.name, number) for number in range(3)][1:]
                ours = statistics.mean(parts["pre"] + parts["infer"] + parts["post"] for parts in latencies)
                batch = self._inside(bundle, images)["seconds"]
                notes = (
                    f"{ours / batch:.2f} times a CT in a batch; MONAI Label then writes for {latencies[-1]['write']} s"
                )
                yield "Our share of a warm MONAI Label request, one CT", title, "", f"{ours:.1f} s", "", "", notes
        finally:
            os.killpg(server.pid, signal.SIGKILL)

    def _request(self, port: int, model: str, number: int) -> dict[str, float]:
        address = f"http://127.0.0.1:{port}/infer/{model}?image=ct_{number:03}&output=json"
        body = f"params={json.dumps({'device': self.device})}".encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):  # The first start also sets up the server's environment.
            with suppress(urllib.error.URLError), direct.open(address, body) as response:
                return json.load(response)["latencies"]
            time.sleep(1)
        raise SystemExit(f"{address} did not answer.")


def main() -> None:
    sections = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--heart", type=Path, help="the Decathlon's Task02_Heart; by default, generated scans")
    parser.add_argument("--work", type=Path, default=Path("benchmark"), help="for inputs and weights, which are reused")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.work.resolve(), arguments.device, arguments.heart, arguments.networks)
    print(f"{benchmark.machine['description']}, {'with' if benchmark.machine['bfloat16'] else 'no'} bfloat16\n")
    print(f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|", sep="\n")
    for section in arguments.only:
        for row in getattr(benchmark, section)():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
