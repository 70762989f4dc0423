"""The named releases and checkpoint conversion, with seeded weights from a local mock hub."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import torch
from parity_vectors import write_checkpoint
from project import Project
from rooms import make_room, write_room

from vote2cap import InputError
from vote2cap.model.checkpoints import downloads, pretrained
from vote2cap.model.checkpoints.conversion import import_checkpoint
from vote2cap.text.vocabulary import SPECIAL_TOKENS, Vocabulary

pytestmark = pytest.mark.xdist_group("released")
PAPER = "vote2cap-detr++/scanrefer_scst_vote2cap_detr_pp_XYZ_RGB_NORMAL.pth"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint("pp_rgb", tmp_path_factory.mktemp("authors"))


@pytest.fixture
def hub(checkpoint):
    files = {
        f"/{downloads.HUB_REPOSITORY}/resolve/main/{PAPER}": checkpoint[0],
        f"/{pretrained.VOCABULARY.path}": checkpoint[1],
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = file.read_bytes() if (file := files.get(unquote(self.path))) else b""
            self.send_response(200 if file else 404)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return content

        def do_GET(self):
            server.download_count += unquote(self.path) in files
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.download_count, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_release_is_downloaded_once_across_commands(hub, checkpoint, tmp_path):
    vocabulary_digest = hashlib.sha256(checkpoint[1].read_bytes()).hexdigest()

    def run_cli(*arguments, sha256=vocabulary_digest):
        script = (
            "from vote2cap.model.checkpoints import downloads, pretrained;"
            "from vote2cap.cli.main import main;"
            f"downloads.GITHUB_URL = '{hub.url}';"
            f"pretrained.VOCABULARY = pretrained.VOCABULARY._replace(sha256='{sha256}'); main()"
        )
        command = [sys.executable, "-c", script, *map(str, arguments)]
        return subprocess.run(command, env=project.environment, capture_output=True, text=True)

    project, scan = Project(tmp_path / "project"), write_room(tmp_path / "room.ply", make_room())
    project.environment = {n: v for n, v in project.environment.items() if not n.startswith("HF_")}
    project.environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "cache")}
    project.environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    stderr = run_cli("init", project.directory, "--from", "paper-mle", sha256="0").stderr
    assert "paper-mle: cannot be downloaded" in stderr and "expected 0" in stderr
    assert "Traceback" not in stderr
    hub.download_count = 0

    result = run_cli("describe", scan, "--model", "paper", "--json", "--beams", "1")
    assert json.loads(result.stdout)[str(scan)][0]["caption"].startswith("w")
    assert "Sijin Chen" in result.stderr and "ScanNet" in result.stderr
    assert run_cli("init", project.directory, "--from", "paper").returncode == 0
    assert hub.download_count == 2
    params = project.read("params.yaml").decode()
    assert "start: paper" in params and "normals: authors" in params and "width: 256" in params
    assert len(list((tmp_path / "cache/hub").rglob("*.pth"))) == 1


def test_release_names_map_to_the_published_files():
    assert pretrained.RELEASES["paper"].checkpoint.path == PAPER
    assert len(set(pretrained.RELEASES.values())) == 12
    path = "vote2cap-detr/scanrefer_vote2cap_detr_XYZ_MULTIVIEW_NORMAL.pth"
    expected = downloads.HubFile(path), ("normal", "multiview", "height"), True
    assert pretrained.RELEASES["paper-v1-mle-multiview"] == expected


def test_an_unknown_release_name_is_rejected(tmp_path):
    with pytest.raises(InputError, match="paper-v2: neither a directory nor one of paper, "):
        pretrained.resolve_model_directory("paper-v2", tmp_path)


@pytest.mark.parametrize("variant", ["pp_rgb", "pp_multiview"])
def test_a_checkpoint_without_args_has_the_same_config(tmp_path, variant):
    path, vocabulary = write_checkpoint(variant, tmp_path)
    expected = import_checkpoint(path, vocabulary).config
    weights = torch.load(path, weights_only=False)["model"]
    for content in ({"model": weights}, weights):
        torch.save(content, path)
        assert import_checkpoint(path, vocabulary).config == expected


def test_conversion_names_missing_and_unexpected_keys(checkpoint, tmp_path):
    weights = torch.load(checkpoint[0], weights_only=False)["model"]
    weights["extra.weight"] = weights.pop("captioner.transformer.transformer.wpe.weight")
    torch.save(weights, path := tmp_path / "renamed.pth")
    with pytest.raises(
        InputError, match=r"Missing.*language\.positions.*Unexpected.*extra\.weight"
    ):
        import_checkpoint(path, checkpoint[1])


@pytest.fixture(scope="module")
def nr3d_checkpoint(checkpoint, tmp_path_factory):
    """A checkpoint without `args`, with four input features and Nr3D's vocabulary size."""
    weights = torch.load(checkpoint[0], weights_only=False)["model"]
    first_layer = "detector.tokenizer.mlp_module.layer0.conv.weight"
    embedding = "captioner.transformer.transformer.wte.weight"
    weights[first_layer], weights[embedding] = (
        weights[first_layer][:, :7],
        weights[embedding][:2937],
    )
    torch.save(weights, path := tmp_path_factory.mktemp("nr3d") / "nr3d.pth")
    return path


def test_ambiguous_features_must_be_specified(nr3d_checkpoint):
    with pytest.raises(InputError, match="--features colour,height or normal,height"):
        import_checkpoint(nr3d_checkpoint, None)


def test_an_nr3d_checkpoint_requires_its_vocabulary(nr3d_checkpoint, checkpoint, tmp_path):
    with pytest.raises(InputError, match=r"nr3d_vocabulary\.json"):
        import_checkpoint(nr3d_checkpoint, checkpoint[1], ["normal", "height"])
    vocabulary = tmp_path / "vocabulary.json"
    Vocabulary([*SPECIAL_TOKENS, *map(str, range(2933))]).save(vocabulary)
    assert import_checkpoint(nr3d_checkpoint, vocabulary, ["normal", "height"]).captioner
