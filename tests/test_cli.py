"""The `richseg` command itself, and downloads from a local server."""

import hashlib
import io
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import shell
from monai.apps import DecathlonDataset

from richseg_monai import cli


def test_help_and_list_need_no_torch():
    code = (
        "import sys; from richseg_monai import cli; cli.build_parser(); cli.main(); assert 'torch' not in sys.modules"
    )
    done = shell([sys.executable, "-c", code, "list"])
    assert done.returncode == 0, done.stderr
    assert "sab_net_spleen" in done.stdout


@pytest.mark.parametrize(
    ("words", "suggestion"),
    [
        (["predcit"], "Did you mean predict?"),
        (["score", "a", "b", "c", "--binry"], "Did you mean --binary?"),
        (["predict", "rich_unet_cvv", "a", "b"], "Did you mean rich_unet_cvc?"),
        (["download", "hart", "a"], "Did you mean heart?"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(capsys, words, suggestion):
    with pytest.raises(SystemExit) as refusal:
        cli.main(words)
    assert suggestion in f"{refusal.value} {capsys.readouterr().err}"


@pytest.fixture
def server(monkeypatch):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo("Task02_Heart/dataset.json")
        member.size = 2
        archive.addfile(member, io.BytesIO(b"{}"))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(self.server.content) - start)
            self.end_headers()
            self.wfile.write(self.server.content[start : self.server.cut_at])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.cut_at, server.starts = buffer.getvalue(), None, []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(DecathlonDataset.resource, "Task02_Heart", f"http://127.0.0.1:{server.server_port}/a.tar")
        monkeypatch.setitem(DecathlonDataset.md5, "Task02_Heart", hashlib.md5(server.content).hexdigest())
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_broken_download_goes_on_where_it_stopped(tmp_path, server):
    server.cut_at = 3000
    with pytest.raises(SystemExit, match="closed early"):
        cli.main(["download", "heart", "data"])
    assert not (tmp_path / "data/Task02_Heart").exists()
    server.cut_at = None
    for name in ("Task02_Heart", "rich_unet_heart"):
        cli.main(["download", name, "data"])
    assert server.starts == [0, 2999]
    assert [path.name for path in (tmp_path / "data").rglob("*")] == ["Task02_Heart", "dataset.json"]


def test_a_wrong_checksum_is_refused(tmp_path, server):
    server.content += b"tampered"
    with pytest.raises(SystemExit, match="checksum"):
        cli.main(["download", "heart", "data"])
    assert not (tmp_path / "data/Task02_Heart").exists()


def test_other_sets_are_pointed_to(capsys):
    cli.main(["download", "cvc", "data"])
    assert "polyp.grand-challenge.org" in capsys.readouterr().out
