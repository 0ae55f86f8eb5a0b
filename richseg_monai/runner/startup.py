"""Every config's `initialize`: settle what will run. It needs no weights and writes nothing."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from ..bundles.configs import DEFAULT_DATA
from ..engines.precision import checked_device
from ..errors import UserError, plain_errors
from ..io.finding import is_clutter
from ..networks import ARCHITECTURES
from .collector import ignore_existing_objects
from .commands import literal
from .options import check_component, check_key, check_value, meant, split_key
from .workflow import Invocation, differences, invocation, passed_arguments, running_workflow, snapshot, typed_options

PATH_KEYS = {
    "bundle_root",
    "cache_dir",
    "checkpoint",
    "dataset_dir",
    "groups",
    "initial_weights",
    "output_dir",
    "split",
}
DEMO_SETTINGS = {"max_minutes": 0.8, "pretrained": False}
ENDLESS_EPOCHS = 1_000_000
# New labels should adjust trained weights, not wipe them out.
FINE_TUNING_RATE = 0.2


def start() -> None:
    """Check the overrides, restore paths as they were typed, and apply the recipe and the architecture."""
    workflow, called = running_workflow(), invocation()
    if workflow is None:
        return
    parser = workflow.parser
    if typed_options():
        ignore_existing_objects()
    with plain_errors():
        if called.config:
            # A program may set the workflow's properties and initialise it again. Then settle it afresh.
            if not (changes := differences(called.config, parser.config)):
                return
            parser.set(snapshot(called.unsettled))
            overrides = called.overrides | changes
        else:
            called.unsettled = snapshot(parser.config)
            called.config_files, overrides = passed_arguments(workflow)
            called.original = ConfigParser.load_config_files(called.config_files)
        typed = {key: text for key, text in typed_options().items() if key in PATH_KEYS and key in overrides}
        called.overrides = {key: meant(value) for key, value in overrides.items()} | typed
        chosen = {key: as_config_value(key, value, key in typed) for key, value in called.overrides.items()}
        if chosen.pop("tracking", None) == "mlflow" and not find_spec("mlflow"):
            raise UserError('--tracking mlflow needs MLflow. In a clone of RichSeg, run: pip install ".[mlflow]"')
        parser.update(chosen)
        # Found now, as a program may ask the parser later, when the workflow is no longer on the stack.
        parser["bundle_root"] = literal(parser.get_parsed_content("bundle_root"))
        if "training" in parser.config and "evaluation" not in parser.config:
            apply_training_options(parser, called, chosen, workflow.config_root_path)
        for key, value in parser.config.items():
            check_value(key, value)
        for key in chosen:
            check_key(key, called.original, parser.config)
        for key in chosen:
            check_component(key, parser)
        if "device" in chosen and not str(chosen["device"]).startswith("$"):
            parser["device"] = f"$torch.device('{checked_device(chosen['device'])}')"
    parser.parse(reset=True)
    called.config = snapshot(parser.config)


def as_config_value(key: str, value: Any, typed: bool) -> Any:
    if key not in PATH_KEYS or (value is None and key in ("cache_dir", "groups", "initial_weights")):
        return value
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UserError(f"--{key} needs a path, not {value!r}.")
    return value if not typed and isinstance(value, str) and value.startswith(("$", "@")) else literal(value)


def apply_training_options(parser: Any, called: Invocation, chosen: dict[str, Any], configs: Path) -> None:
    """The user's own overrides always win over what a recipe, the demo or MONAI Label implies."""
    config, original = parser.config, called.original
    for key in ("recipe", "architecture"):
        check_value(key, config[key])
    implied: dict[str, Any] = {}
    if config["recipe"] != original["recipe"]:
        if config["recipe"] == "default":
            raise UserError(f"{configs.parent} holds the paper's recipe. Train the original bundle for the default.")
        implied |= ConfigParser.load_config_file(configs / "paper_recipe.json")
    if config["architecture"] != original["architecture"]:
        implied = {key: value for key, value in implied.items() if split_key(key)[0] != "network_def"}
        implied["network_def"] = {
            "_target_": f"richseg_monai.networks.{ARCHITECTURES[config['architecture']].__name__}",
            **{key: original["network_def"][key] for key in ("spatial_dims", "in_channels", "out_channels")},
        }
    root = Path(parser.get_parsed_content("bundle_root"))
    given = {"#".join(split_key(key)) for key in chosen}
    called.in_monai_label = {"train#dataset#data", "train#handlers"} <= given or any(
        Path(file).name == "monailabel_train.json" for file in called.config_files
    )
    called.demo = False
    if called.in_monai_label:
        implied |= monai_label_settings(config, root)
    elif config["dataset_dir"] == DEFAULT_DATA and not config["train"]["dataset"]["data"]:
        called.demo = all(is_clutter(entry.name) for entry in (root / "data").glob("*"))
    if called.demo:
        implied |= DEMO_SETTINGS | {"output_dir": "$richseg_monai.runner.new_folder('runs', 'demo')"}
        if "epochs" in chosen:
            del implied["max_minutes"]
    if "tracking_uri" in config:  # MLflow has already written to the folder.
        implied.pop("output_dir", None)
    if "epochs" not in chosen and (chosen.get("max_minutes") or called.demo):
        implied["epochs"] = ENDLESS_EPOCHS
    parser.update(snapshot(implied))
    parser.update(chosen)


def monai_label_settings(config: dict[str, Any], root: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "output_dir": "$richseg_monai.runner.new_folder(@bundle_root + '/runs', 'label')",
        "initial_weights": None,
        "max_minutes": None,
    }
    # We load the weights ourselves, so as to check them and to carry over what they have seen.
    handlers = config["train"]["handlers"]
    if handlers[0].get("_target_") == "CheckpointLoader":
        settings["initial_weights"] = literal(root / handlers[0]["load_path"])
        settings["learning_rate"] = config["learning_rate"] * FINE_TUNING_RATE
        handlers[0]["_disabled_"] = True
    return settings
