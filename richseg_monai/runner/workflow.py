"""What only the running ConfigWorkflow knows: where the bundle is, and what the user passed.

MONAI hands neither to a config, so they are read from the call stack, here and nowhere else.
"""

import inspect
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.scripts import create_workflow

CONFIG_FILES = {"evaluation": "evaluate.json", "training": "train.json", "inference": "inference.json"}
RUNNER_ARGUMENTS = {"run_id", "init_id", "final_id", "workflow_type", "properties_path", "meta_file", "logging_file"}


@dataclass
class Invocation:
    """How a bundle was started."""

    config_files: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    original: dict[str, Any] = field(default_factory=dict)
    """The config as its files have it."""
    unsettled: dict[str, Any] = field(default_factory=dict)
    """The config as MONAI handed it over."""
    config: dict[str, Any] = field(default_factory=dict)
    """The config that runs."""
    demo: bool = False
    in_monai_label: bool = False
    new_folders: dict[tuple[str, str], str] = field(default_factory=dict)


def frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def running_workflow() -> Any:
    selves = (frame.f_locals.get("self") for frame in frames() if "self" in frame.f_code.co_varnames)
    return next((found for found in selves if isinstance(found, ConfigWorkflow)), None)


def invocation() -> Invocation:
    workflow = running_workflow()
    return vars(workflow).setdefault("richseg_invocation", Invocation()) if workflow else Invocation()


def snapshot(config: Any) -> Any:
    """A copy of a config's dicts and lists. Objects that a program has put in it are shared."""
    if isinstance(config, dict):
        return {key: snapshot(value) for key, value in config.items()}
    return [snapshot(value) for value in config] if isinstance(config, list) else config


def differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The overrides that turn one config into another."""
    changes: dict[str, Any] = {}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict) and old[key].keys() <= value.keys():
            changes |= {f"{key}#{inner}": change for inner, change in differences(old[key], value).items()}
        elif key != "_meta_" and (key not in old or old[key] != value):
            changes[key] = value
    return changes


def passed_arguments(workflow: Any) -> tuple[list[str], dict[str, Any]]:
    """The config files and overrides that MONAI's runner was given."""
    for frame in frames():
        if frame.f_code is create_workflow.__code__:
            files, arguments = frame.f_locals["config_file"], frame.f_locals["_args"]
            if isinstance(files, str | Path):
                files = [files] if Path(files).is_file() else str(files).split(",")
            overrides = {key: value for key, value in arguments.items() if key not in RUNNER_ARGUMENTS}
            return [str(file) for file in files], overrides
    # A program made the workflow itself, which keeps neither. The config's entry point tells which file it is.
    name = next(name for entry, name in CONFIG_FILES.items() if entry in workflow.parser.config)
    file = str(workflow.config_root_path / name)
    return [file], differences(ConfigParser.load_config_file(file), workflow.parser.config)


def typed_options() -> dict[str, str]:
    """Options as typed after `python -m monai.bundle`. Fire would turn `2024_01` into a number and drop `#2`."""
    if getattr(sys.modules["__main__"].__spec__, "name", None) != "monai.bundle.__main__":
        return {}
    typed = {}
    for word, following in zip(sys.argv, [*sys.argv[1:], "--"], strict=True):
        if word.startswith("--"):
            key, has_value, value = word[2:].partition("=")
            if has_value or not following.startswith("--"):
                typed[key.replace("-", "_")] = value if has_value else following
    return typed


def bundle_root() -> str:
    """The folder above the running config's, or the current one where a tool parses the config by itself."""
    workflow = running_workflow()
    return str(workflow.config_root_path.absolute().parent if workflow else Path.cwd())


def new_folder(parent: str, name: str) -> str:
    """PARENT/NAME-TIME, which does not exist yet. It is the same each time that one workflow asks."""
    called = invocation()
    if (parent, name) not in called.new_folders:
        stem = Path(parent) / f"{Path(name).name}-{time.strftime('%Y%m%d-%H%M%S')}"
        choices = (Path(f"{stem}-{number}") if number > 1 else stem for number in count(1))
        called.new_folders[parent, name] = str(next(choice for choice in choices if not choice.exists()))
    return called.new_folders[parent, name]
