"""Checking overrides, since MONAI accepts and ignores any that it does not know."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from pydoc import locate
from typing import Any, cast

from monai.bundle import ComponentLocator, ConfigComponent
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from ..engines.precision import PRECISIONS
from ..errors import UserError, nearest_name
from ..io.slicing import SLICE_AXES, SLICE_RULES
from ..networks import ARCHITECTURES

# What MONAI's own tools add to a config.
TOOL_KEYS = {"tracking", "_meta_", "finalize", *cast(dict[str, Any], DEFAULT_MLFLOW_SETTINGS["configs"])}
WORDS = {"true": True, "false": False, "null": None, "none": None}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def whole_from(least: int) -> tuple[Callable[[Any], bool], str]:
    return lambda value: type(value) is int and value >= least, f"a whole number of at least {least}"


def one_of(*choices: Any) -> tuple[Callable[[Any], bool], str]:
    def accepts(value: Any) -> bool:
        return any(value == choice and type(value) is type(choice) for choice in choices)

    return accepts, "one of " + ", ".join(json.dumps(choice).strip('"') for choice in choices)


POSITIVE = (lambda value: is_number(value) and value > 0, "a number above 0")
RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "architecture": one_of(*ARCHITECTURES),
    "batch_size": whole_from(2),
    "binary": one_of(True, False),
    "epochs": whole_from(1),
    "fold": one_of(0, 1, 2, 3, 4, "all"),
    "image_size": (
        lambda size: isinstance(size, list | tuple) and len(size) == 2 and all(map(whole_from(16)[0], size)),
        "a height and a width of at least 16, such as [256,256]",
    ),
    "largest_component": one_of(True, False),
    "learning_rate": POSITIVE,
    "max_minutes": POSITIVE,
    "neighbours": whole_from(0),
    "precision": one_of(*PRECISIONS),
    "pretrained": one_of(True, False),
    "recipe": one_of("default", "paper"),
    "seed": whole_from(0),
    "slice_axis": one_of(*SLICE_AXES, *SLICE_RULES),
    "spacing": POSITIVE,
    "tolerance": POSITIVE,
    "training_images": whole_from(1),
    "val_interval": whole_from(1),
}
OPTIONAL = {"max_minutes", "spacing", "training_images", "val_interval"}


def split_key(key: str) -> list[str]:
    return key.replace("#", "::").split("::")


def meant(value: Any) -> Any:
    """Fire passes `false` on as a string, which would count as true."""
    return WORDS.get(value.lower(), value) if isinstance(value, str) else value


def check_value(key: str, value: Any) -> None:
    computed = isinstance(value, str) and value.startswith(("$", "@"))
    if key in RULES and not computed and not (value is None and key in OPTIONAL):
        accepts, wanted = RULES[key]
        if not accepts(value):
            raise UserError(f"--{key} must be {wanted}, not {value!r}.")


def argument_names(component: Mapping[str, Any]) -> list[str]:
    """What a `_target_` takes, with what it passes on to its base classes."""
    target = locate(ConfigComponent(component, locator=ComponentLocator()).resolve_module_name())
    names = list(ConfigComponent.non_arg_keys)
    for callee in target.__mro__[:-1] if inspect.isclass(target) else [target] * callable(target):
        parameters = inspect.signature(callee).parameters.values()  # type: ignore[arg-type]
        names += [parameter.name for parameter in parameters]
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def check_component(key: str, parser: Any) -> None:
    """Build the component that an override changes, so that its refusal comes without a traceback."""
    *parents, _ = split_key(key)
    component = "#".join(parents)
    if parents and parents[-1] not in ("trainer", "evaluator") and ConfigComponent.is_instantiable(parser[component]):
        try:
            parser.get_parsed_content(component)
        except RuntimeError as error:
            raise UserError(f"{component} cannot be built with --{key}: {error.__cause__ or error}") from None


def check_key(key: str, original: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """A key is known if the files have it, something refers to it, or its component takes it."""
    *parents, name = split_key(key)
    before: Any = original
    after: Any = config
    for part in parents:
        after = after[int(part) if isinstance(after, list) else part]
        before = before.get(part) if isinstance(before, dict) else None
    if not isinstance(after, dict) or (parents or [name])[0] in TOOL_KEYS:
        return
    if "_target_" in after:
        known = argument_names(after)
    elif isinstance(before, dict):
        known = list(before)
    else:
        return
    reference = "@" + "(#|::)".join(map(re.escape, [*parents, name])) + r"\b"
    if name not in known and not re.search(reference, json.dumps(config, default=str)):
        suggestion = "#".join([*parents, nearest_name(name, known)])
        raise UserError(f"There is no option --{key}. Did you mean --{suggestion}?")
