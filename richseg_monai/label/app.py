"""A MONAI Label app for RichSeg's bundles.

The stock `monaibundle` app serves trained bundles too. This one also takes a bundle with no weights yet, refuses
weights that do not fit, and returns errors as messages.
"""

import json
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random
from monailabel.tasks.infer.bundle import BundleInferTask
from monailabel.tasks.train.bundle import BundleTrainTask

from .. import __version__
from ..errors import user_facing


class TrainedInferTask(InferTask):
    """Answers with the bundle's weights from the moment that it has some."""

    def __init__(self, bundle: Path, conf: dict[str, str]) -> None:
        metadata = json.loads((bundle / "configs" / "metadata.json").read_bytes())
        classes = metadata["network_data_format"]["outputs"]["pred"]["channel_def"]
        labels = {name.lower(): int(number) for number, name in classes.items() if int(number)}
        # Clients offer a model only for images of its dimension, which for us is not the network's.
        dimension = 3 if metadata["data_type"] == "volumes" else 2
        super().__init__(InferType.SEGMENTATION, labels, dimension, metadata["description"])
        self.bundle = bundle
        self.conf = conf
        self.task: BundleInferTask | None = None
        self.building = threading.Lock()

    def is_valid(self) -> bool:
        return True

    def built(self) -> BundleInferTask:
        with self.building:  # MONAI's parser is not safe for two first requests at once.
            if self.task is None:
                if not (self.bundle / "models" / "model.pt").is_file():
                    message = f"{self.bundle.name} has no weights yet. Label two or more cases, then train it."
                    raise HTTPException(HTTPStatus.CONFLICT, message)
                task = BundleInferTask(str(self.bundle), self.conf, type=InferType.SEGMENTATION, load_strict=True)
                for build in (task.pre_transforms, task.inferer, task.post_transforms):
                    build()
                self.task = task
            return self.task

    def __call__(self, request: dict[str, Any]) -> Any:
        try:
            return self.built()(request)
        except Exception as error:
            if mistake := user_facing(error):
                raise HTTPException(HTTPStatus.BAD_REQUEST, str(mistake)) from None
            raise


class TrainTask(BundleTrainTask):
    def _load_checkpoint(self, model_pytorch: str, pretrained: bool, train_handlers: list[Any]) -> None:
        """The stock method fails on `pretrained: false`, and keeps its loader from one request to the next."""
        train_handlers[:] = [handler for handler in train_handlers if handler["_target_"] != "CheckpointLoader"]
        if pretrained:
            super()._load_checkpoint(model_pytorch, pretrained, train_handlers)


class RichSegApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.bundles = {name: Path(app_dir, "model", name) for name in conf["models"].split(",")}
        description = "Rich-U-Net and SAB-Net. For research; not a medical device."
        super().__init__(app_dir, studies, conf, name="RichSeg", description=description, version=__version__)

    def init_infers(self) -> dict[str, InferTask]:
        return {name: TrainedInferTask(bundle, self.conf) for name, bundle in self.bundles.items()}

    def init_trainers(self) -> dict[str, BundleTrainTask]:
        return {name: TrainTask(str(bundle), self.conf) for name, bundle in self.bundles.items()}

    def init_strategies(self) -> dict[str, Any]:
        return {"random": Random(), "first": First()}
