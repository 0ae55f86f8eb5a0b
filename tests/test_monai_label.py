"""Real MONAI Label servers on 127.0.0.1: the stock app and ours."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import nibabel as nib
import numpy as np
import pytest
from helpers import LABEL_ENVIRONMENT, dice, load, rows, run, same_weights, save_picture, save_volume, weights
from PIL import Image

from richseg_monai.bundles import bundles_dir

pytestmark = [
    pytest.mark.label,
    pytest.mark.skipif(not LABEL_ENVIRONMENT.exists(), reason="scripts/test.sh makes MONAI Label's environment"),
]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port, folder):
        self.address, self.folder = f"http://127.0.0.1:{port}", folder

    def call(self, path, body=None, kind="application/json"):
        request = urllib.request.Request(self.address + path, body, {"Content-Type": kind})
        with DIRECT.open(request, timeout=300) as response:
            return response.read()

    def infer(self, model, image, suffix):
        path = self.folder / f"{model}-{image}{suffix}"
        path.write_bytes(
            self.call(f"/infer/{model}?image={image}&output=image", b"", "application/x-www-form-urlencoded")
        )
        return path

    def train(self, model, **request):
        self.call(f"/train/{model}", json.dumps({"max_epochs": 1, "device": "cpu", **request}).encode())
        for _ in range(600):
            time.sleep(0.5)
            if (state := json.loads(self.call("/train/")))["status"] not in ("SUBMITTED", "RUNNING"):
                break
        assert state["status"] == "DONE", "\n".join(state["details"])


@contextmanager
def serving(words, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server, log = Server(port, folder), folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*map(str, words), "--port", str(port)], stdout=output, stderr=output, start_new_session=True
        )
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()
            with suppress(OSError):
                server.call("/info/")
                break
            time.sleep(0.3)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def our_app(*words):
    return [LABEL_ENVIRONMENT / "bin/python", "-m", "richseg_monai.label.serve", *words]


def labelled(folder, data, names, suffixes):
    (folder / "labels/final").mkdir(parents=True)
    for name in names:
        shutil.copy(data / "images" / (name + suffixes[0]), folder)
        shutil.copy(data / "masks" / (name + suffixes[1]), folder / "labels/final")
    return folder


def batch_mask(bundle, image, folder):
    run("inference", bundle, dataset_dir=image, output_dir=folder)
    return folder / rows(folder / "results.csv")[0]["output"]


def test_the_stock_app_agrees_with_the_batch_command_and_trains(tmp_path, picture_run, volume_run, pictures, volumes):
    app = shutil.copytree(next(LABEL_ENVIRONMENT.rglob("sample-apps/monaibundle")), tmp_path / "app")
    for name, folder in (("pictures", picture_run), ("volumes", volume_run)):
        shutil.copytree(folder, app / "model" / name)
    studies = labelled(tmp_path / "studies", volumes, ["demo_01", "demo_02", "demo_03"], (".nii", ".nii.gz"))
    lps = nib.load(volumes / "images/demo_00.nii").slicer[:, 6:].as_reoriented([[0, -1], [1, -1], [2, 1]])
    save_volume(studies / "lps.nii.gz", lps)
    save_picture(studies / "photo.jpg", Image.open(pictures / "images/demo_00.png"))
    words = [
        LABEL_ENVIRONMENT / "bin/python",
        "-m",
        "monailabel.main",
        "start_server",
        "--app",
        app,
        "--studies",
        studies,
    ]
    words += ["--host", "127.0.0.1", "--conf", "models", "pictures,volumes", "--conf", "zoo_source", "local"]
    with serving([*words, "--conf", "sam2", "false"], tmp_path) as server, ThreadPoolExecutor(3) as pool:
        requests = [("volumes", "lps", ".nii.gz"), ("volumes", "demo_01", ".nii.gz"), ("pictures", "photo", ".png")]
        answers = list(pool.map(server.infer, *zip(*requests, strict=True)))
        for answer, bundle, image in zip(
            answers, (volume_run, volume_run, picture_run), ("lps.nii.gz", "demo_01.nii", "photo.jpg"), strict=True
        ):
            assert dice(load(answer), load(batch_mask(bundle, studies / image, tmp_path / f"batch-{image}"))) > 0.99
        np.testing.assert_allclose(nib.load(answers[0]).affine, lps.affine, atol=1e-4)
        server.train("volumes")
    assert not same_weights(weights(app / "model/volumes"), weights(volume_run))
    [old] = (app / "model/volumes/models").glob("model-*.pt")
    assert old.read_bytes() == (volume_run / "models/model.pt").read_bytes()
    assert len(rows(app / "model/volumes/inherited.csv")) == 4


def test_our_app_trains_a_bundle_without_weights_and_keeps_them(tmp_path, pictures):
    bundle = shutil.copytree(bundles_dir() / "sab_net_cvc", tmp_path / "fresh", ignore=shutil.ignore_patterns("models"))
    for file in (bundle / "configs").glob("*.json"):
        content = json.loads(file.read_text())
        file.write_text(json.dumps(content | ({"image_size": [32, 32]} if "image_size" in content else {})))
    studies = labelled(tmp_path / "studies", pictures, ["demo_01", "demo_02"], (".png", ".png"))
    with serving(our_app(bundle, studies), tmp_path) as server:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            server.infer("fresh", "demo_01", ".png")
        assert b"no weights yet" in refusal.value.read()
        request = urllib.request.Request(f"{server.address}/datastore/", headers={"Origin": "http://localhost:1"})
        assert "Access-Control-Allow-Origin" not in DIRECT.open(request).headers
        server.train("fresh", pretrained=False)
        first = load(server.infer("fresh", "demo_01", ".png"))
        server.train("fresh", max_epochs=6)
        second = load(server.infer("fresh", "demo_01", ".png"))
        assert not np.array_equal(first, second)
    assert dice(second, load(batch_mask(bundle, studies / "demo_01.png", tmp_path / "batch"))) > 0.99
    with serving(our_app(bundle, studies), tmp_path) as server:
        np.testing.assert_array_equal(load(server.infer("fresh", "demo_01", ".png")), second)
