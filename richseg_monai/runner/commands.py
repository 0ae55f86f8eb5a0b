"""Text that must survive a shell or a MONAI config unchanged."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def literal(text: str | os.PathLike[str]) -> str:
    """A config value that evaluates to the text. MONAI reads `#`, and a leading `@`, `$` or `%`, as its own syntax."""
    text = os.fspath(text)
    if not re.search(r"^[@$%]|#", text):
        return text
    return "$" + re.sub(r"[@#%]", lambda match: f"\\x{ord(match[0]):02x}", repr(text))


def inert(text: str) -> str:
    """Text for metadata.json, which MONAI parses like a config and other tools read as it stands."""
    return f" {text}" if text.startswith(("@", "$", "%")) else text


def python_command() -> str:
    """How to start this interpreter, also where its environment is not activated."""
    found = shutil.which("python")
    return "python" if found and Path(found).parent == Path(sys.executable).parent else shlex.quote(sys.executable)


def bundle_command(run_id: str, config: Path | Sequence[str], options: Mapping[str, Any], ranks: int = 1) -> str:
    config_text = str(config) if isinstance(config, Path) else config[0] if len(config) == 1 else str(list(config))
    words = ["-m", "monai.bundle", "run", run_id, "--config_file", config_text]
    if ranks > 1:
        words = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *words]
    for key, value in options.items():
        words += [f"--{key}={value}"] if str(value).startswith("-") else [f"--{key}", str(value)]
    return f"{python_command()} {shlex.join(words)}"
