"""The peer nnU-Net v2, in an environment of its own: its 2D configuration, with test-time flips off."""

import json
import shutil
from pathlib import Path

from .processes import ROOT, Timing, timed

DATASET = "Dataset002_Heart"
# Its time does not depend on what it has learnt, so the checkpoint holds its initial weights.
WRITE_CHECKPOINT = """
import shutil, torch
from nnunetv2.run.run_training import get_trainer_from_args
trainer = get_trainer_from_args("2", "2d", 0, device=torch.device("cpu"))
trainer.initialize()
data, results = trainer.preprocessed_dataset_folder_base, trainer.output_folder_base
for name, source in (("plans", "nnUNetPlans"), ("dataset", "dataset")):
    shutil.copy(f"{data}/{source}.json", f"{results}/{name}.json")
trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
print(sum(parameter.numel() for parameter in trainer.network.parameters()))
"""


class NnUNet:
    def __init__(self, folder: Path, images: list[Path], masks: Path) -> None:
        self.folder, self.programs = folder, ROOT / ".venv-nnunet" / "bin"
        self.variables = {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
        self.variables["nnUNet_compile"] = "false"
        timed(["bash", "-c", 'source "$0" && set_up .venv-nnunet nnunetv2', ROOT / "scripts" / "setup.sh"])
        if not (folder / "parameters").exists():
            raw = folder / "raw" / DATASET
            self.link(images, raw / "imagesTr")
            (raw / "labelsTr").mkdir(exist_ok=True)
            for image in images:
                shutil.copyfile(masks / image.name, raw / "labelsTr" / image.name)
            fields = {"channel_names": {"0": "MRI"}, "labels": {"background": 0, "atrium": 1}, "file_ending": ".nii.gz"}
            (raw / "dataset.json").write_text(json.dumps({**fields, "numTraining": len(images)}))
            plan = [self.programs / "nnUNetv2_plan_and_preprocess", "-d", 2, "-c", "2d", "-np", 1, "-npfp", 1]
            timed(plan, self.variables)
            printed = timed([self.programs / "python", "-c", WRITE_CHECKPOINT], self.variables).output
            (folder / "parameters").write_text(printed.split()[-1])
        self.parameters = int((folder / "parameters").read_text())

    @staticmethod
    def link(images: list[Path], folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for image in images:
            (folder / image.name.replace(".nii.gz", "_0000.nii.gz")).symlink_to(image.resolve())

    def predict(self, images: list[Path], device: str) -> Timing:
        self.link(images, self.folder / "in")
        folders = ["-i", self.folder / "in", "-o", self.folder / "out"]
        options = ["-d", 2, "-c", "2d", "-f", 0, "--disable_tta", "-device", device, "-npp", 1, "-nps", 1]
        return timed([self.programs / "nnUNetv2_predict", *folders, *options], self.variables)
