"""A task's configs. Each is self-contained, as MONAI resolves macros against the current folder."""

from ..runner.commands import literal
from .recipes import Config, augmentation, loss, network_definition, ours
from .tasks import Task

DEFAULT_DATA = "$@bundle_root + '/data'"


def compose(*transforms: str | Config) -> Config:
    return {"_target_": "Compose", "transforms": list(transforms)}


def place(output: str) -> Config:
    return {
        "imports": ["$import torch", "$import richseg_monai"],
        "bundle_root": "$richseg_monai.runner.bundle_root()",
        "dataset_dir": DEFAULT_DATA,
        "output_dir": f"$richseg_monai.runner.new_folder('{output}', @bundle_root)",
        "device": "$richseg_monai.engines.default_device()",
        "precision": "auto",
    }


def model(network: str, task: Task) -> Config:
    """All that decides a mask, apart from the weights. It is the same in every config of a bundle."""
    return {
        "labels": [literal(label) for label in ("background", *task.labels)],
        "volumes": task.volumes,
        "channels": task.channels,
        "image_size": list(task.size),
        "spacing": task.spacing,
        "slice_axis": task.slice_axis,
        "window": task.window and list(task.window),
        "neighbours": task.neighbours,
        "largest_component": task.largest_component,
        "network_def": network_definition(network),
        "network": "$richseg_monai.engines.on_device(@network_def, @device)",
        "read_scan": ours("transforms.ReadScand", volumes="@volumes", channels="@channels"),
        "to_slices": ours(
            "transforms.ToSlicesd",
            channels="@channels",
            size="@image_size",
            spacing="@spacing",
            slice_axis="@slice_axis",
            window="@window",
        ),
        "preprocessing": compose("@read_scan", "@to_slices"),
        "inferer": ours(
            "engines.SliceWindowInferer",
            roi_size="@image_size",
            neighbours="@neighbours",
            overlap=0.25,
            precision="@precision",
        ),
        "postprocessing": compose(ours("transforms.ToMaskd", largest_component="@largest_component")),
    }


def references(task: Task) -> Config:
    return {
        "groups": task.groups and literal(task.groups),
        "binary": task.binary,
        "tolerance": 2,
        "read_mask": ours("transforms.ReadMaskd", num_classes="$len(@labels)", binary="@binary"),
    }


def evaluator(name: str, section: str, network: str = "@network", **arguments: object) -> Config:
    return ours(
        f"engines.{name}",
        device="@device",
        dataset=f"@{section}dataset",
        network=network,
        inferer=f"@{section}inferer",
        postprocessing=f"@{section}postprocessing",
        labels="@labels",
        **arguments,
    )


def validate_section(engine: Config) -> Config:
    return {
        "preprocessing": "@preprocessing",
        "inferer": "@inferer",
        "postprocessing": "@postprocessing",
        "dataset": {"_target_": "Dataset", "data": [], "transform": "@validate#preprocessing"},
        "handlers": [],
        "evaluator": engine | {"read_mask": "@read_mask", "val_handlers": "@validate#handlers"},
    }


def entry_points(name: str, expression: str) -> Config:
    return {"initialize": ["$richseg_monai.runner.start()"], name: [expression], "run": [f"$@{name}"]}


def train_config(network: str, task: Task) -> Config:
    options = {
        "recipe": "default",
        "architecture": network,
        "split": "default",
        "fold": 0,
        "seed": 0,
        "epochs": task.epochs,
        "max_minutes": None,
        "batch_size": 8,
        "learning_rate": 2e-3,
        "pretrained": True,
        "initial_weights": task.initial_weights and literal(task.initial_weights),
        "training_images": None,
        "val_interval": None,
        "cache_dir": None,
    }
    train = {
        "preprocessing": compose("@read_scan", "@read_mask", "@to_slices"),
        "augmentation": compose(*augmentation(task)),
        "dataset": ours(
            "data.SliceDataset",
            data=[],
            transform="@train#preprocessing",
            neighbours="@neighbours",
            cache_dir="@cache_dir",
            limit="@training_images",
        ),
        "dataloader": ours(
            "data.SliceLoader",
            dataset="@train#dataset",
            batch_size="@batch_size",
            patch_size="@image_size",
            seed="@seed",
            foreground_share=0.4 if task.volumes else 0,
            epoch_images=[64, 1000 if task.volumes else 10_000],
        ),
        "inferer": ours("engines.MixedPrecisionInferer", precision="@precision"),
        "handlers": [
            ours("engines.Schedule", learning_rate="@learning_rate", decay="@lr_decay", max_minutes="@max_minutes"),
            ours("engines.Validate", validator="@validate#evaluator", interval="@val_interval"),
            ours("engines.Checkpoints", network="@network", tensorboard=True),
            ours("engines.ShowProgress"),
        ],
        "trainer": ours(
            "engines.SliceTrainer",
            device="@device",
            max_epochs="@epochs",
            train_data_loader="@train#dataloader",
            augmentation="@train#augmentation",
            network="@network",
            loss_function="@loss",
            optimizer="@optimizer",
            inferer="@train#inferer",
            train_handlers="@train#handlers",
        ),
    }
    paper_split = (
        task.paper_split if network == "rich_unet" else "quarters" if task.volumes else "published_or_quarters"
    )
    data = ours("training.DataSplit", dataset_dir="@dataset_dir", paper_split=paper_split)
    return {
        **place("runs"),
        **({"dataset_dir": literal(task.dataset_dir)} if task.dataset_dir else {}),
        **options,
        "lr_decay": "cosine",
        "encoder_share": 0.15,
        **model(network, task),
        **references(task),
        "loss": loss("DiceCELoss", batch=task.volumes),
        "optimizer": {
            "_target_": "torch.optim.AdamW",
            "params": "$richseg_monai.engines.parameter_groups(@network, @encoder_share if @pretrained else 1)",
            "lr": "@learning_rate",
            "weight_decay": 0.05,
            "fused": True,
        },
        "train": train,
        "validate": validate_section(evaluator("Validator", "validate#")),
        "training_run": ours(
            "training.TrainingRun",
            bundle_root="@bundle_root",
            output_dir="@output_dir",
            data=data | {"split": "@split", "fold": "@fold", "groups": "@groups"},
            validator="@validate#evaluator",
            scorer=evaluator("Scorer", "validate#", read_mask="@read_mask", tolerance="@tolerance"),
            initial_weights="@initial_weights",
            pretrained="@pretrained",
        ),
        **entry_points("training", "$@training_run.run(@train#trainer)"),
        "initialize": ["$richseg_monai.runner.start()", "$torch.manual_seed(@seed)"],
    }


def multi_gpu_config() -> Config:
    return {"train#trainer#network": "$richseg_monai.engines.distributed(@network, @device)"}


CHECKPOINT = {"checkpoint": "$@bundle_root + '/models/model.pt'"}
FOLDERS = {"dataset_dir": "@dataset_dir", "output_dir": "@output_dir", "checkpoint": "@checkpoint"}


def evaluate_config(network: str, task: Task) -> Config:
    engine = evaluator(
        "UnseenScorer", "validate#", **FOLDERS, read_scan="@read_scan", groups="@groups", tolerance="@tolerance"
    )
    return {
        **place("scores"),
        **({"dataset_dir": literal(task.dataset_dir)} if task.dataset_dir else {}),
        **CHECKPOINT,
        **model(network, task),
        **references(task),
        "groups": None,
        "validate": validate_section(engine),
        **entry_points("evaluation", "$@validate#evaluator.run()"),
    }


def inference_config(network: str, task: Task) -> Config:
    return {
        **place("masks"),
        **CHECKPOINT,
        **model(network, task),
        "dataset": {"_target_": "Dataset", "data": [], "transform": "@preprocessing"},
        "handlers": [],
        "evaluator": evaluator("FolderSegmenter", "", **FOLDERS, channels="@channels", val_handlers="@handlers"),
        **entry_points("inference", "$@evaluator.run()"),
    }
