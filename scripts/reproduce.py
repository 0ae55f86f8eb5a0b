"""Train each experiment through its bundle, and write the tables. Run it again to resume."""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from measuring.experiments import DATA_SETS, EXPERIMENTS, Experiment
from measuring.processes import bundle_run

from richseg_monai.io.atomic import write_atomically

COLUMNS = ("Experiment", "Epochs", "Test cases", "Mean Dice (95% interval)", "Pooled Dice", "The paper's")


def finished(run: Path) -> bool:
    return (run / "run.json").is_file() and json.loads((run / "run.json").read_bytes())["finished"]


def train(experiment: Experiment, arguments: argparse.Namespace) -> bool:
    run, data = arguments.work / experiment.name, arguments.data / DATA_SETS[experiment.data]
    if finished(run):
        return True
    options = {"dataset_dir": data, "output_dir": run, "cache_dir": arguments.work / "cache", **experiment.options}
    if arguments.device:
        options["device"] = arguments.device
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // arguments.jobs))} if arguments.jobs > 1 else {}
    log = run.with_name(f"{run.name}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        command = bundle_run("training", experiment.bundle, **options)
        failed = subprocess.run(command, stdout=file, stderr=file, env=os.environ | threads).returncode
    print(f"{experiment.name}: {f'failed, see {log}' if failed else 'finished'}", file=sys.stderr, flush=True)
    return not failed


def row(experiment: Experiment, run: Path) -> list[str]:
    summary = json.loads((run / "test" / "summary.json").read_bytes())
    [dice] = (entry["dice"] for entry in summary["labels"].values())
    with (run / "history.csv").open() as file:
        *_, last = csv.DictReader(file)
    interval = " ({:.3f} to {:.3f})".format(*dice["ci95"]) if dice["ci95"] else ""
    figures = [f"{dice['mean']:.3f}{interval}", f"{dice['pooled']:.3f}"]
    paper = f"{experiment.paper:.3f}" if experiment.paper else ""
    return [experiment.title, last["epoch"], str(summary["cases"]), *figures, paper]


def tables(experiments: Sequence[Experiment], work: Path) -> Iterator[str]:
    done = (experiment for experiment in experiments if finished(work / experiment.name))
    for table, members in groupby(done, lambda experiment: experiment.table):
        yield from (f"## {table}", "", f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|")
        yield from (f"| {' | '.join(row(experiment, work / experiment.name))} |" for experiment in members)
        yield ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with any of {', '.join(DATA_SETS.values())}")
    parser.add_argument("--work", type=Path, default=Path("runs/reproduce"), help="for the runs and tables.md")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="such as 'sab-net/brain-*'")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; several keep a GPU busier")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if present)")
    arguments = parser.parse_args()
    chosen = [item for item in EXPERIMENTS if any(fnmatch(item.name, pattern) for pattern in arguments.only)]
    if not chosen:
        parser.error("--only matches none of " + ", ".join(item.name for item in EXPERIMENTS))
    missing = {item.data for item in chosen if not (arguments.data / DATA_SETS[item.data]).is_dir()}
    for data in sorted(missing):
        print(f"{arguments.data / DATA_SETS[data]} is missing, so its experiments are not run.", file=sys.stderr)
    possible = [item for item in chosen if item.data not in missing]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        succeeded = list(pool.map(lambda experiment: train(experiment, arguments), possible))
    text = "\n".join(tables(EXPERIMENTS, arguments.work))
    write_atomically(arguments.work / "tables.md", text)
    print(text)
    sys.exit(not (succeeded and all(succeeded)))


if __name__ == "__main__":
    main()
