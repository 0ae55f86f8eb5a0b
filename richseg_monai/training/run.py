"""A training run from start to finish: check the data, train or resume, score, and hand over the weights."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..bundles.catalogue import find_weights
from ..bundles.run_bundle import MODEL_KEYS, write_run_bundle
from ..data.demo import write_demo_data
from ..data.provenance import COLUMNS, INHERITED_FILE, SPLIT_FILE, Row, read_record, seen_rows, split_table
from ..data.slice_cache import SliceCache
from ..engines import Checkpoints, Scorer, SliceTrainer, Validator
from ..engines.weights import load_imagenet, load_weights, transfer_weights
from ..errors import UserError, plain_errors
from ..io.atomic import write_atomically
from ..io.tables import format_table
from ..ranks import from_first, launched_with_others, rank, world_size
from ..runner.commands import bundle_command, literal
from ..runner.workflow import invocation, running_workflow
from .run_folder import RUN_FILE, RunFolder
from .subsets import DataSplit, Subsets

DEMO_NOTICE = (
    "DEMO: this run uses generated images, not medical data. Its model and its score say nothing about real images."
)
# What may differ between a run and its resumption. The data and the split are compared by content instead.
CIRCUMSTANCES = {"bundle_root", "cache_dir", "dataset_dir", "device", "groups", "output_dir", "split"}


def say(*lines: str) -> None:
    if rank() == 0:
        print(*lines, sep="\n", flush=True)


class TrainingRun:
    """Builds nothing itself: it takes the config's components through a run.

    Args:
        bundle_root: the bundle being trained.
        output_dir: the run's folder.
        data: the cases and their split.
        validator: picks the weights.
        scorer: scores them on the test subset.
        initial_weights: a bundle's name or folder, or a file, to start from.
        pretrained: otherwise, start the encoder from ImageNet weights.
    """

    def __init__(
        self,
        bundle_root: str,
        output_dir: str,
        data: DataSplit,
        validator: Validator,
        scorer: Scorer,
        initial_weights: str | None = None,
        pretrained: bool = False,
    ) -> None:
        self.bundle = Path(bundle_root)
        self.folder = RunFolder(Path(output_dir))
        self.data = data
        self.validator = validator
        self.scorer = scorer
        self.initial_weights = initial_weights
        self.pretrained = pretrained
        self.called = invocation()
        self.parser = running_workflow().parser

    def run(self, trainer: SliceTrainer) -> None:
        self.checkpoints: Checkpoints = trainer.state.checkpoints
        self.checkpoints.folder = self.folder.path
        with ExitStack() as stack:
            if not self.called.in_monai_label:  # Its server reports errors itself, and must not exit.
                stack.enter_context(plain_errors())
            if launched_with_others() and world_size() == 1:
                raise UserError("Under torchrun, pass --config_file \"['train.json','multi_gpu_train.json']\".")
            subsets = from_first(self.prepare(trainer, stack) if rank() == 0 else None)
            assert subsets
            self.start(trainer, subsets)
            if trainer.state.progress < 1:
                try:
                    trainer.run()
                finally:  # Saving passes over some epochs, and one of those may be the best.
                    if rank() == 0 and self.checkpoints.history:
                        self.checkpoints.publish()
            if rank() == 0:
                self.finish(subsets)

    def settings(self) -> dict[str, Any]:
        config = self.called.config
        settings = {key: config[key] for key in self.called.original if key not in CIRCUMSTANCES}
        return json.loads(json.dumps({**settings, "ranks": world_size()}, default=str))

    def resume_command(self) -> str:
        options = {**self.called.overrides, "output_dir": self.folder.path}
        return bundle_command("training", self.called.config_files, options, world_size())

    def prepare(self, trainer: SliceTrainer, stack: ExitStack) -> Subsets:
        """Check everything before anything is written, then make the folder a bundle."""
        self.folder.check(self.settings())
        if self.called.demo:
            say(DEMO_NOTICE)
            stack.enter_context(self.folder.claimed(self.settings()))
            self.make_demo_data(trainer)
        if not self.called.in_monai_label:
            say(f"Training into {self.folder.path}. If it stops, resume it with:", f"  {self.resume_command()}")
        dataset = trainer.data_loader.dataset
        cache = SliceCache(dataset.cache_dir, dataset.transform)
        cache.prune()
        weights = find_weights(self.initial_weights) if self.initial_weights else None
        record = (read_record(weights) if weights else None) or []
        if dataset.data:
            subsets = self.data.from_lists(cache, dataset.data, self.validator.dataset.data)
        else:
            subsets = self.data.from_folder(cache, record)
        if weights and not record:
            subsets.notes.append(f"{weights} has no split.csv with it, so it may have seen the test cases.")
        say(subsets.describe())
        dataset.fill(subsets.of("train", subsets.cached))
        if not self.checkpoints.state_file.exists():
            if weights:
                say(transfer_weights(weights, self.checkpoints.network))
            elif self.pretrained:
                load_imagenet(self.checkpoints.network)
        if not self.called.demo:
            stack.enter_context(self.folder.claimed(self.settings()))
        self.write_folder(subsets, seen_rows(record))
        return subsets

    def make_demo_data(self, trainer: SliceTrainer) -> None:
        resolve = self.parser.get_parsed_content
        self.data.dataset_dir = str(self.folder.path / ".demo")
        write_demo_data(Path(self.data.dataset_dir), resolve("volumes"), resolve("channels"), len(resolve("labels")))
        trainer.data_loader.dataset.cache_dir = self.folder.path / ".demo" / ".cache"

    def write_folder(self, subsets: Subsets, inherited: Sequence[Row]) -> None:
        config, original, path = self.called.config, self.called.original, self.folder.path
        same_model = all(config.get(key) == original.get(key) for key in (*MODEL_KEYS, "recipe", "split"))
        plain_bundle = not (self.called.demo or (self.bundle / RUN_FILE).exists())
        fills = same_model and plain_bundle and "output_dir" not in self.called.overrides
        self.folder.begin(
            settings=self.settings(), data=subsets.digest, resume=self.resume_command(), fills_bundle=fills
        )
        write_atomically(path / SPLIT_FILE, split_table(subsets.cases, subsets.subsets))
        if inherited:
            write_atomically(path / INHERITED_FILE, format_table(COLUMNS, inherited))
        paths = {"dataset_dir": self.data.dataset_dir, "groups": self.data.groups}
        if self.data.split not in ("default", "paper", "published"):
            paths["split"] = self.data.split
        if self.initial_weights:
            paths["initial_weights"] = str(find_weights(self.initial_weights))
        absolute = {key: literal(os.path.abspath(value)) for key, value in paths.items() if value}
        if not (path / "docs" / "README.md").exists():
            write_run_bundle(self.bundle, path, {**config, **absolute}, self.parser, self.called.demo)

    def start(self, trainer: SliceTrainer, subsets: Subsets) -> None:
        """Bring every rank to the same cases and the same state."""
        if rank() > 0:
            trainer.data_loader.dataset.fill(subsets.of("train", subsets.cached))
        self.validator.cases = subsets.of("validation", subsets.cases)
        trainer.state.validation_slices = sum(case.depth for case in subsets.of("validation", subsets.cached))
        if saved := from_first(self.checkpoints.read_state() if rank() == 0 else None):
            self.checkpoints.resume(trainer, saved)
            say(f"Resuming after epoch {trainer.state.epoch}.")
        elif world_size() > 1:
            self.checkpoints.network.load_state_dict(
                from_first({name: tensor.cpu() for name, tensor in self.checkpoints.network.state_dict().items()})
            )

    def finish(self, subsets: Subsets) -> None:
        path, best = self.folder.path, self.checkpoints.best
        why = "the last" if best["val_dice"] is None else f"validation Dice {best['val_dice']:.4f}"
        say(f"Kept the weights of epoch {best['epoch']} ({why}): {self.checkpoints.weights_file}")
        load_weights(self.checkpoints.weights_file, self.checkpoints.network)
        if tested := subsets.of("test", subsets.cases):
            notes = [DEMO_NOTICE] * self.called.demo + subsets.notes
            title = f"Test scores of {path.resolve().name}"
            self.scorer.score(tested, path / "test", title, notes, self.checkpoints.history)
        else:
            say("There are no test cases, so there is no score.", *subsets.notes)
        self.hand_over()
        self.folder.update(finished=True)
        self.checkpoints.state_file.unlink()
        images = Path(self.data.dataset_dir) / "images" if self.called.demo else "IMAGES"
        options = {"dataset_dir": images, "output_dir": path / "masks" if self.called.demo else "MASKS"}
        say("Segment images with:", f"  {bundle_command('inference', path / 'configs' / 'inference.json', options)}")
        if self.called.demo:
            train = bundle_command("training", self.called.config_files, {"dataset_dir": "DATA"})
            source = self.called.config["_meta_"].get("data_source", "")
            say(f"Real data: {source}", "Train on it with:", f"  {train}", DEMO_NOTICE)

    def hand_over(self) -> None:
        empty = not (self.bundle / "models" / "model.pt").exists()
        if self.called.in_monai_label or (
            self.folder.record["fills_bundle"] and empty and os.access(self.bundle, os.W_OK)
        ):
            self.folder.give_weights_to(self.bundle)
            say(f"{self.bundle} now has these weights too.")
