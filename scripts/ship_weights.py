"""Put reproduce.py's `shipped/` runs into their bundles, in float16, and record the scores for the model cards."""

import argparse
import csv
import json
import shutil
import tempfile
from pathlib import Path

import build_bundles
from measuring.experiments import DATA_SETS, SCHEDULES, shipped
from measuring.processes import bundle_run, timed
from reproduce import finished

from richseg_monai.bundles import bundles_dir
from richseg_monai.bundles.builder import as_json
from richseg_monai.engines.weights import load, save_weights
from richseg_monai.io.atomic import write_atomically


def halve(source: Path, target: Path) -> None:
    """Batch norm's statistics stay as they are: they are few, and a variance can be beyond float16."""
    state = {
        name: tensor.half() if tensor.is_floating_point() and ".running_" not in name else tensor
        for name, tensor in load(source).items()
    }
    if overflowing := [name for name, tensor in state.items() if not tensor.isfinite().all()]:
        raise SystemExit(f"{source} does not fit in float16: {overflowing[0]} overflows.")
    save_weights(target, state)


def measure(bundle: Path, data: Path) -> dict[str, object]:
    """What a user's `run evaluation` gives, in float32."""
    with tempfile.TemporaryDirectory() as folder:
        timed(bundle_run("evaluation", bundle, dataset_dir=data, output_dir=folder, precision="float32"))
        summary = json.loads(Path(folder, "summary.json").read_bytes())
        with Path(folder, "metrics.csv").open() as file:
            poor = sum(float(row["dice"]) < 0.5 for row in csv.DictReader(file))
    [scores] = summary["labels"].values()
    with (bundle / "split.csv").open(encoding="utf-8") as file:
        subsets = [row["subset"] for row in csv.DictReader(file)]
    return {
        "cases": {subset: subsets.count(subset) for subset in ("train", "validation", "test")},
        "test_groups": summary["groups"],
        "dice": round(scores["dice"]["mean"], 4),
        "interval": [round(end, 4) for end in scores["dice"]["ci95"]],
        "pooled_dice": round(scores["dice"]["pooled"], 4),
        "iou": round(scores["iou"]["mean"], 4),
        "hd95": f"{scores['hd95']['mean']:.1f} {summary['distance_unit']}",
        "poor": poor,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="reproduce.py's data folder")
    parser.add_argument("bundles", nargs="+", choices=SCHEDULES, metavar="BUNDLE")
    parser.add_argument("--work", type=Path, default=Path("runs/reproduce"), help="reproduce.py's work folder")
    arguments = parser.parse_args()
    records, experiments = build_bundles.read_shipped(), {item.bundle: item for item in shipped()}
    for name in arguments.bundles:
        experiment, bundle = experiments[name], bundles_dir() / name
        run, data = arguments.work / experiment.name, DATA_SETS[experiment.data]
        if not finished(run):
            raise SystemExit(f"{run} is not a finished run. Train it with reproduce.py --only {experiment.name}.")
        shutil.copyfile(run / "split.csv", bundle / "split.csv")
        halve(run / "models" / "model.pt", bundle / "models" / "model.pt")
        scores = measure(bundle, arguments.data / data)
        records[name] = {"data": data, "options": experiment.options, **scores, "failures": ""}
        write_atomically(build_bundles.SHIPPED, as_json(records))
        print(f"{name}: {scores}\nFill in its failures in {build_bundles.SHIPPED}, from {run}/test/report.html.")
    build_bundles.build()


if __name__ == "__main__":
    main()
