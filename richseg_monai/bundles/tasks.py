"""The table of tasks. Each bundle is one row of it and a network."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    title: str
    labels: tuple[str, ...]
    """Foreground classes, from 1."""
    modality: str
    data_source: str
    credit: str
    terms: str
    channels: int = 1
    size: tuple[int, int] = (192, 192)
    volumes: bool = False
    spacing: float | None = None
    slice_axis: str = "axial"
    window: tuple[float, float] | None = None
    neighbours: int = 0
    largest_component: bool = False
    binary: bool = False
    """Every mask value above 0 is foreground."""
    mirroring: str = "any"
    """Which mirror images are as likely as the image: "any", "horizontal" or "none"."""
    epochs: int = 100
    paper_split: str = "random"
    caveat: str = ""
    dataset_dir: str | None = None
    groups: str | None = None
    initial_weights: str | None = None


def decathlon(name: str, credit: str, **fields: object) -> Task:
    task = Task(
        title="",
        labels=(name,),
        modality="CT",
        data_source=f"The Medical Segmentation Decathlon; `richseg download {name} DIR` fetches it.",
        credit=f"Medical Segmentation Decathlon (Antonelli et al. 2022), {credit}",
        terms="CC BY-SA 4.0",
        volumes=True,
        size=(256, 256),
        spacing=1.6,
        window=(-150, 250),
        neighbours=1,
        mirroring="none",
    )
    return replace(task, **fields)  # type: ignore[arg-type]


TASKS = {
    "cvc": Task(
        title="polyps in colonoscopy frames",
        labels=("polyp",),
        modality="endoscopy",
        data_source="CVC-ClinicDB, from https://polyp.grand-challenge.org/CVCClinicDB/",
        credit="CVC-ClinicDB (Bernal et al. 2015), Hospital Clinic Barcelona",
        terms="research and education only",
        channels=3,
        caveat="Every CVC-ClinicDB frame shows a polyp, so a model trained on it may mark one where there is none.",
    ),
    "busi": Task(
        title="breast lesions in ultrasound images",
        labels=("lesion",),
        modality="ultrasound",
        data_source="Dataset_BUSI_with_GT, from https://scholar.cu.edu.eg/?q=afahmy/pages/dataset",
        credit="BUSI (Al-Dhabyani et al. 2020)",
        terms="cite the paper",
        mirroring="horizontal",
        paper_split="random_without_normal",
        caveat="BUSI has no patient ids and many near copies. Copies stay on one side of the split; patients may not.",
    ),
    "glas": Task(
        title="glands in colon histology",
        labels=("gland",),
        modality="histology",
        data_source="GlaS, from https://warwick.ac.uk/fac/cross_fac/tia/data/glascontest/",
        credit="GlaS (Sirinukunwattana et al. 2017), University of Warwick",
        terms="research only",
        channels=3,
        size=(256, 384),
        binary=True,
        epochs=200,
        paper_split="published_or_random",
        caveat="Touching glands are not told apart. The published split shares patients between training and test.",
    ),
    "isic": Task(
        title="skin lesions in dermoscopy images",
        labels=("lesion",),
        modality="dermoscopy",
        data_source="ISIC 2016, 2017 or 2018 (task 1), from https://challenge.isic-archive.com/data/",
        credit="ISIC (Codella et al. 2018)",
        terms="CC0 for ISIC 2017; see the archive for the other years",
        channels=3,
        size=(192, 256),
        epochs=40,
        caveat="The 2016 and 2018 layouts were tested on renamed ISIC 2017 files.",
    ),
    "brain": Task(
        title="brain tumours in contrast-enhanced T1 slices",
        labels=("tumour",),
        modality="MRI",
        data_source="The brain tumour set, from https://doi.org/10.6084/m9.figshare.1512427",
        credit="Brain tumour dataset (Cheng et al. 2015)",
        terms="CC BY 4.0",
        mirroring="horizontal",
        caveat="It takes single slices, as pictures or the set's .mat files, and not volumes.",
    ),
    "heart": decathlon(
        "heart",
        "King's College London",
        title="the left atrium in cardiac MRI",
        labels=("left atrium",),
        modality="MRI",
        size=(192, 192),
        spacing=1.7,
        window=None,
        # The Decathlon's headers call the sagittal axis axial. There it is the coarsest.
        slice_axis="sagittal_or_thick_axial",
        mirroring="any",
        epochs=60,
        caveat="The Decathlon's headers call the sagittal axis axial, so a scan whose axial axis is coarsest is cut "
        "along that, and any other sagittally. For true axial scans, give `run inference` `--slice_axis sagittal`.",
    ),
    "liver": decathlon(
        "liver",
        "IRCAD Hôpitaux Universitaires",
        title="the liver and its tumours in CT",
        labels=("liver", "tumour"),
        caveat="It was tested on 11 scans rebuilt from windowed slices, not on the Decathlon's own files.",
    ),
    "spleen": decathlon(
        "spleen",
        "Memorial Sloan Kettering Cancer Center",
        title="the spleen in CT",
        caveat="It was tested only on generated volumes around the task's real masks, never on a real spleen image.",
    ),
}

PAPER_TASKS = {
    "rich_unet": ("cvc", "busi", "glas", "isic", "heart", "liver", "spleen"),
    "sab_net": ("brain", "cvc", "heart", "liver", "spleen"),
}
BUNDLES = {f"{network}_{task}": (network, TASKS[task]) for network, tasks in PAPER_TASKS.items() for task in tasks}
