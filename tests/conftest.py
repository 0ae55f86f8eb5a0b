import os
from pathlib import Path

import pytest
import torch
from helpers import threshold_bundle, train

from richseg_monai import Segmenter
from richseg_monai.data.demo import write_demo_data


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    if "RICHSEG_DATA" not in os.environ:
        pytest.skip("RICHSEG_DATA is not set")
    return Path(os.environ["RICHSEG_DATA"])


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    write_demo_data(folder, volumes=False, channels=3, classes=2, count=20)
    return folder


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    write_demo_data(folder, volumes=True, channels=1, classes=2, count=6)
    return folder


LEARNING = {
    "epochs": 3,
    "train#dataloader#epoch_images": [160, 160],
    "learning_rate": 3e-3,
    "network_def#encoder": "plain",
}


@pytest.fixture(scope="session")
def picture_run(tmp_path_factory, pictures, private_cache):
    return train("rich_unet_cvc", pictures, tmp_path_factory.mktemp("runs") / "picture_run", **LEARNING)


@pytest.fixture(scope="session")
def volume_run(tmp_path_factory, volumes, private_cache):
    return train("rich_unet_spleen", volumes, tmp_path_factory.mktemp("runs") / "volume_run", spacing=3.2, **LEARNING)


@pytest.fixture(scope="session")
def picture_bundle(tmp_path_factory):
    return threshold_bundle(tmp_path_factory.mktemp("bundles") / "bright_pictures", "rich_unet_cvc")


@pytest.fixture(scope="session")
def ct_bundle(tmp_path_factory):
    return threshold_bundle(tmp_path_factory.mktemp("bundles") / "bright_ct", "rich_unet_spleen")


@pytest.fixture(scope="session")
def segment_picture(picture_bundle):
    return Segmenter(picture_bundle)


@pytest.fixture(scope="session")
def segment_ct(ct_bundle):
    return Segmenter(ct_bundle)
