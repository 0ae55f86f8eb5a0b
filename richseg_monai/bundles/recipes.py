"""What depends on the network: its definition, its default recipe, and its paper's."""

from dataclasses import replace
from typing import Any

from .tasks import Task

type Config = dict[str, Any]

TITLES = {"rich_unet": "Rich-U-Net", "sab_net": "SAB-Net"}
SAB_NET_SIZE = 128


def ours(name: str, **arguments: Any) -> Config:
    return {"_target_": f"richseg_monai.{name}", **arguments}


def fitted_to(network: str, task: Task) -> Task:
    """SAB-Net's cost grows with the cube of the size, so it sees the same field at its paper's 128 pixels."""
    if network != "sab_net" or max(task.size) <= SAB_NET_SIZE:
        return task
    scale = max(task.size) / SAB_NET_SIZE
    height, width = (16 * max(1, round(length / scale / 16)) for length in task.size)
    spacing = task.spacing and round(task.spacing * scale, 4)
    return replace(task, size=(height, width), spacing=spacing)


def network_definition(network: str) -> Config:
    shape = {"spatial_dims": 2, "in_channels": "$@channels * (2 * @neighbours + 1)", "out_channels": "$len(@labels)"}
    if network == "sab_net":
        switches = {"conv": True, "position_blurring": True, "inner_cropping": 4, "plus": True}
        return ours("networks.SABNet", **shape, encoder="convnext_pico", **switches)
    return ours("networks.RichUNet", **shape, encoder="convnext_pico", k_attention=True, fusion_layer=True, msagf=True)


def flips(horizontal: bool, turns: bool, slices: bool = False) -> Config:
    return ours("transforms.RandFlipBatch", horizontal=horizontal, vertical=turns, transpose=turns, slices=slices)


def augmentation(task: Task) -> list[Config]:
    upright = task.mirroring != "any"
    warp: Config = {
        "degrees": 15 if upright else 45,
        "zoom": [0.75, 1.4],
        "stretch": 0.15,
        "shift": 0.1,
        "elastic": 0.03,
    }
    intensity = {"gamma": 0.3, "contrast": 0.25, "brightness": 0.1}
    if task.volumes:  # Anatomy varies less than a camera's view of it, and Hounsfield units hardly at all.
        warp |= {"degrees": 15, "zoom": [0.85, 1.2], "stretch": 0.08, "shift": 0.06, "elastic": 0.02}
        intensity = (
            {"gamma": 0.15, "contrast": 0.1, "brightness": 0.04} if task.window else intensity | {"brightness": 0.05}
        )
    elif task.channels == 3:
        intensity |= {"saturation": 0.4, "colour_mixing": 0.08}
    if task.modality == "histology":
        warp["outside"] = "reflection"
    elif task.modality == "endoscopy":  # Endoscopes differ much in framing and colour.
        warp |= {"zoom": [0.7, 1.9], "stretch": 0.2, "shift": 0.15, "outside": "border"}
        intensity |= {"gamma": 0.4, "brightness": 0.12, "saturation": 0.5, "colour_mixing": 0.14}
    return [
        flips(task.mirroring != "none", not upright, task.volumes and task.channels == 1 and not upright),
        ours("transforms.RandWarpBatch", **warp),
        *[ours("transforms.RandInsetBatch", probability=0.3, largest=0.35)] * (task.modality == "endoscopy"),
        ours("transforms.RandIntensityBatch", **intensity),
        ours("transforms.RandDetailBatch", sharpness=1.0, noise=0.08),
    ]


def loss(name: str, **arguments: Any) -> Config:
    return {"_target_": name, "include_background": False, "to_onehot_y": True, "softmax": True, **arguments}


def paper_recipe(network: str, task: Task) -> Config:
    """Overrides of train.json, in the format that MONAI merges."""
    recipe: Config = {
        "split": "paper",
        "spacing": None,
        "neighbours": 0,
        "largest_component": False,
        "pretrained": False,
        "network_def#encoder": "plain",
        "batch_size": 8,
        "lr_decay": "none",
        "train#dataloader#foreground_share": 0,
        "train#dataloader#epoch_images": None,
    }
    if task.labels == ("liver", "tumour"):  # The paper's liver is the whole organ.
        recipe |= {"labels": ["background", "liver"], "binary": True}
    if network == "sab_net":
        own = {"image_size": [128, 128], "epochs": 100, "learning_rate": 1e-3, "training_images": 100}
        decay, augment, paper_loss = 1e-5, flips(True, False), loss("DiceLoss", squared_pred=True)
    else:
        own = {"image_size": [256, 256], "epochs": 400, "learning_rate": 1e-4}
        decay, augment, paper_loss = 0, flips(True, True), loss("DiceCELoss")
    return {
        **recipe,
        **own,
        "loss": paper_loss,
        "optimizer#_target_": "torch.optim.Adam",
        "optimizer#weight_decay": decay,
        "train#augmentation#transforms": [augment],
    }
