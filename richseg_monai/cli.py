"""The `richseg` command. Each subcommand imports what it needs, so that the light ones never load torch."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from .bundles import bundles_dir, find_bundle
from .bundles.tasks import BUNDLES, PAPER_TASKS
from .errors import UserError, nearest_name, plain_errors
from .runner.collector import ignore_existing_objects


def list_bundles(arguments: argparse.Namespace) -> None:
    print(f"{'Bundle':18}{'Weights':9}{'Takes':10}{'Segments':47}Data")
    for name, (_, task) in BUNDLES.items():
        weights = "yes" if (bundles_dir() / name / "models" / "model.pt").is_file() else "no"
        takes = "volumes" if task.volumes else "pictures"
        print(f"{name:18}{weights:9}{takes:10}{task.title:47}{task.credit.partition(' (')[0]}")
    print(f"\nThey are in {bundles_dir()}")


def predict(arguments: argparse.Namespace) -> None:
    bundle = find_bundle(arguments.bundle)
    gc.disable()  # Only while importing, which makes no garbage.
    from .runner.programmatic import open_workflow

    ignore_existing_objects()
    gc.enable()
    options = {"dataset_dir": arguments.input, "output_dir": arguments.output, "precision": arguments.precision}
    open_workflow(bundle, device=arguments.device, **options).run()


def score(arguments: argparse.Namespace) -> None:
    from .scoring.folders import score_folders

    if not arguments.tolerance > 0:
        raise UserError(f"--tolerance must be above 0, not {arguments.tolerance}.")
    score_folders(arguments.predictions, arguments.truth, arguments.output, arguments.binary, arguments.tolerance)


def new(arguments: argparse.Namespace) -> None:
    from .bundles.from_data import write_bundle_for

    write_bundle_for(
        arguments.data,
        arguments.bundle,
        arguments.network,
        arguments.groups,
        arguments.binary,
        arguments.initial_weights,
    )


def download(arguments: argparse.Namespace) -> None:
    from .bundles.download import download_task

    download_task(arguments.task, arguments.folder)


def export(arguments: argparse.Namespace) -> None:
    bundle = find_bundle(arguments.bundle)
    from .export import export_onnx

    export_onnx(bundle, arguments.file)


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="richseg",
        description="Segment medical images with Rich-U-Net and SAB-Net. For research; not a medical device.",
        epilog="To train: python -m monai.bundle run training --config_file BUNDLE/configs/train.json ...",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, run: object, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.add_argument("--device", help="cpu, cuda or cuda:N, where a network runs (default: CUDA if present)")
        command.set_defaults(run=run)
        return command

    bundle_help = "a bundle's name, or its folder, such as a training run's"
    binary_help = "take every mask value above 0 as one class"
    add("list", list_bundles, "show the bundles, their data, and whether they have weights")

    command = add("predict", predict, "segment a file or a folder")
    command.add_argument("bundle", metavar="BUNDLE", help=bundle_help)
    command.add_argument("input", metavar="IN", type=Path)
    command.add_argument("output", metavar="OUT", type=Path)
    command.add_argument("--precision", choices=("auto", "bfloat16", "float32"))

    command = add("score", score, "score any tool's masks against reference masks")
    command.add_argument("predictions", metavar="PRED", type=Path)
    command.add_argument("truth", metavar="TRUTH", type=Path)
    command.add_argument("output", metavar="OUT", type=Path)
    command.add_argument("--binary", action="store_true", help=binary_help)
    command.add_argument("--tolerance", type=float, default=2.0, help="NSD's, in millimetres or pixels (default: 2)")

    command = add("new", new, "look at your own data and write a bundle for it")
    command.add_argument("data", metavar="DATA", type=Path)
    command.add_argument("bundle", metavar="BUNDLE", type=Path, help="a new folder")
    command.add_argument("--network", choices=PAPER_TASKS, default="rich_unet")
    command.add_argument("--groups", type=Path, metavar="FILE.csv", help="a table with the columns image and group")
    command.add_argument("--binary", action="store_true", help=binary_help)
    command.add_argument("--initial_weights", metavar="BUNDLE", help="start training from this bundle's weights")

    command = add("download", download, "fetch a Decathlon task, or say where to get a set that needs registration")
    command.add_argument("task", metavar="TASK", help="such as heart, liver, spleen or Task04_Hippocampus")
    command.add_argument("folder", metavar="DIR", type=Path)

    command = add("export", export, "write a bundle's network as one ONNX file")
    command.add_argument("bundle", metavar="BUNDLE", help=bundle_help)
    command.add_argument("file", metavar="FILE.onnx", type=Path)
    return parser, dict(commands.choices)


def main(words: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if words is None else words
    parser, commands = build_parser()
    if words and not words[0].startswith("-") and words[0] not in commands:
        parser.error(f"there is no command {words[0]}. Did you mean {nearest_name(words[0], list(commands))}?")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        command = commands[arguments.command]
        if options := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
            nearest = nearest_name(options[0], list(command._option_string_actions))
            command.error(f"there is no option {options[0]}. Did you mean {nearest}?")
        command.error(f"too many arguments: {' '.join(unknown)}. Put quotes around a path with spaces.")
    with plain_errors():
        arguments.run(arguments)
