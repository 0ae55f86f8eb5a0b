"""Making a run's folder a bundle that holds the run's own settings."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .builder import as_json, data_format, render, write_files
from .configs import model, multi_gpu_config
from .recipes import Config
from .tasks import TASKS

MODEL_KEYS = (*model("rich_unet", TASKS["cvc"]), "binary", "read_mask")
COPIED = ("configs/multi_gpu_train.json", "configs/paper_recipe.json", "configs/logging.conf", "LICENSE")
# These belong to one start of a run, not to the model.
NOT_KEPT = ("bundle_root", "output_dir", "device", "cache_dir")
FORMAT_KEYS = ("labels", "channels", "neighbours", "image_size", "spacing")


def write_run_bundle(source: Path, folder: Path, config: Mapping[str, Any], parser: Any, demo: bool) -> None:
    """`config` is train.json as it runs, and `parser` evaluates it. The model card is written last."""

    def read(name: str) -> Config:
        return json.loads((source / "configs" / name).read_bytes())

    original = read("train.json")
    train = json.loads(as_json({key: config[key] for key in original} | {key: original[key] for key in NOT_KEPT}))
    for section, engine in (("train", "trainer"), ("validate", "evaluator")):
        # Lists of cases, and handlers that MONAI's tools added, were for this start alone.
        train[section]["dataset"]["data"] = []
        handlers = train[section]["handlers"]
        handlers[:] = [item for item in handlers if item["_target_"] not in ("CheckpointLoader", "MLFlowHandler")]
        if train[section][engine]["network"] in multi_gpu_config().values():
            train[section][engine]["network"] = original[section][engine]["network"]
    added = {key: value for key, value in config.items() if key not in original and f"@{key}" in as_json(train)}
    files = {"configs/train.json": as_json(train | added)}
    for name in ("inference.json", "evaluate.json"):
        own = read(name)
        kept = {key: train[key] for key in (*MODEL_KEYS, "tolerance") if key in own}
        files[f"configs/{name}"] = as_json(own | kept | added)

    meta = read("metadata.json")
    labels, channels, neighbours, size, spacing = map(parser.get_parsed_content, FORMAT_KEYS)
    modality = meta["network_data_format"]["inputs"]["image"]["modality"]
    meta["network_data_format"] = data_format(modality, list(labels), channels, neighbours, list(size), spacing)
    meta["description"] = f"{config['architecture']}, {config['recipe']} recipe. {meta['task']}"
    if demo:
        meta["description"] = "A demo, trained on generated images"
    files["configs/metadata.json"] = as_json(meta)
    files |= {name: (source / name).read_text(encoding="utf-8") for name in COPIED if (source / name).exists()}
    files["docs/README.md"] = render("run_card.md.j2", meta=meta, config=config, demo=demo)
    write_files(folder, files)
