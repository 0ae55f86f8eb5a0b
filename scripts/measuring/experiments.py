"""The runs that reproduce.py can train, each with the figure that its paper reports."""

from dataclasses import dataclass
from itertools import product
from typing import Any

DATA_SETS = {
    "cvc": "CVC-ClinicDB",
    "busi": "Dataset_BUSI_with_GT",
    "glas": "GlaS",
    "isic": "ISIC2017",
    "brain": "brain",
    "brain100": "brain-100",
    "heart": "Task02_Heart",
    "liver": "Task03_Liver",
}


@dataclass(frozen=True)
class Experiment:
    name: str
    """TABLE/RUN, which is also the run's folder."""
    title: str
    bundle: str
    data: str
    options: dict[str, Any]
    paper: float | None = None

    @property
    def table(self) -> str:
        return self.name.partition("/")[0]


def schedule(epochs: int) -> dict[str, Any]:
    return {"epochs": epochs, "val_interval": max(1, epochs // 10)}


SCHEDULES = {
    "rich_unet_cvc": schedule(55),
    "rich_unet_heart": schedule(18),
    "rich_unet_busi": schedule(26),
    "rich_unet_glas": schedule(55),
    "rich_unet_isic": schedule(4),
    "sab_net_brain": schedule(8),
    "sab_net_cvc": schedule(12),
    "sab_net_heart": schedule(5),
}


def shipped() -> list[Experiment]:
    return [
        Experiment(f"shipped/{bundle}", f"`{bundle}`", bundle, bundle.rpartition("_")[2], options)
        for bundle, options in SCHEDULES.items()
    ]


def default_recipe() -> list[Experiment]:
    rich = [
        ("cvc", "CVC, random 80/20", "paper", 0.9036),
        ("busi", "BUSI without normal images, random 80/20", "paper", 0.7977),
        ("glas", "GlaS, published split", "paper", 0.9184),
        ("isic", "ISIC 2017, published split", "published", None),
    ]
    few = [("brain", "brain100", "Brain", 0.6183), ("cvc", "cvc", "CVC", 0.6113), ("heart", "heart", "Heart", 0.5732)]
    experiments = []
    for data, title, split, paper in rich:
        bundle = f"rich_unet_{data}"
        options = SCHEDULES[bundle] | {"split": split}
        experiments.append(Experiment(f"default/{data}", f"Rich-U-Net: {title}", bundle, data, options, paper))
    for task, data, title, paper in few:
        options = schedule(100) | {"split": "paper", "training_images": 100}
        title = f"SAB-Net: {title} from 100 images"
        experiments.append(Experiment(f"default/{task}-100", title, f"sab_net_{task}", data, options, paper))
    return experiments


def rich_unet_paper() -> list[Experiment]:
    def experiment(name: str, title: str, data: str, paper: float | None, **options: Any) -> Experiment:
        return Experiment(f"rich-unet/{name}", title, f"rich_unet_{data}", data, {"recipe": "paper", **options}, paper)

    experiments = [
        experiment("cvc", "CVC", "cvc", 0.9036),
        experiment("busi", "BUSI", "busi", 0.7977),
        experiment("isic", "ISIC 2017 (the paper has 2018)", "isic", 0.9116, epochs=30),
    ]
    modules = {"k_attention": "K-Attention", "fusion_layer": "Fusion-Layer", "msagf": "MSAGF"}
    table_2 = (0.9184, 0.9030, 0.9163, 0.8901, 0.9117, 0.8963, 0.8890, 0.8741)
    for switches, paper in zip(product((True, False), repeat=3), table_2, strict=True):
        kept = [module for module, on in zip(modules, switches, strict=True) if on]
        title = "GlaS: " + (", ".join(map(modules.__getitem__, kept)) or "no module")
        options = {f"network_def#{module}": False for module in modules if module not in kept}
        experiments.append(experiment("-".join(["glas", *kept]), title, "glas", paper, **options))
    return experiments


def sab_net_paper() -> list[Experiment]:
    def experiment(name: str, title: str, task: str, paper: float, **options: Any) -> Experiment:
        data, options = task.replace("brain", "brain100"), {"recipe": "paper", **options}
        return Experiment(f"sab-net/{name}", title, f"sab_net_{task}", data, options, paper)

    compared = {
        ("brain", "Brain"): (0.6183, 0.5435),
        ("heart", "Heart"): (0.5732, 0.4236),
        ("liver", "Liver"): (0.7827, 0.7394),
        ("cvc", "CVC"): (0.6113, 0.5588),
    }
    experiments = []
    for (task, data), papers in compared.items():
        for (name, network), paper in zip((("sab_net", "SAB-Net"), ("unet", "U-Net")), papers, strict=True):
            for seed in range(3 if task == "brain" else 1):
                title = f"{data}: {network}" + f", seed {seed}" * (task == "brain")
                options = {"architecture": name, "seed": seed, "val_interval": 10}
                experiments.append(experiment(f"{task}-{name}-{seed}", title, task, paper, **options))
    for name, network, paper in (
        ("unet_plus_plus", "UNet++", 0.5645),
        ("attention_unet", "Attention U-Net", 0.5806),
        ("focus_unet", "Focus-UNet", 0.4859),
        ("ab_unet", "AB-UNet", 0.4985),
    ):
        experiments.append(experiment(f"brain-{name}", f"Brain: {network}", "brain", paper, architecture=name))
    off = {"conv": False, "position_blurring": False, "inner_cropping": 1, "plus": False}
    for switch, paper in zip(off, (0.5495, 0.4808, 0.4986, 0.5351), strict=True):
        options = {f"network_def#{other}": value for other, value in off.items() if other != switch}
        title = f"Brain: only {switch.replace('_', ' ')}"
        experiments.append(experiment(f"brain-only-{switch}", title, "brain", paper, **options))
    return experiments


EXPERIMENTS = [*shipped(), *default_recipe(), *rich_unet_paper(), *sab_net_paper()]
