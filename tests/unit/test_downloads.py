"""Named weights from Hugging Face's cache, from manually placed files and from a local server."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import cached_assets_path, constants, hf_hub_download
from parity_vectors import write_checkpoint
from rooms import make_room, write_room
from typer.testing import CliRunner

import vote2cap
from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.model.checkpoints import downloads, pretrained
from vote2cap.model.checkpoints.downloads import GitHubFile

pytestmark = pytest.mark.xdist_group("downloads")
DETECTOR_PATH = pretrained.RELEASES["paper-detector"].checkpoint.path
CAPTIONER_PATH = pretrained.RELEASES["paper"].checkpoint.path


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A directory with seeded files at the paths that the authors' repository uses."""
    directory = tmp_path_factory.mktemp("repository")
    checkpoint, vocabulary = write_checkpoint("pp_rgb", directory)
    copy_file(vocabulary, directory / pretrained.VOCABULARY.path)
    weights = torch.load(checkpoint, weights_only=False)["model"]
    detector = {
        key: value
        for key, value in weights.items()
        if "captioner" not in key and "interim_proj" not in key
    }
    (directory / DETECTOR_PATH).parent.mkdir(parents=True)
    torch.save({"model": detector}, directory / DETECTOR_PATH)
    return directory


@pytest.fixture(autouse=True)
def requests(repository, tmp_path, monkeypatch):
    """Serve `repository` as GitHub and as the hub, with empty caches. Yield the requested paths."""
    paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            paths.append(self.path)

    def pin_file(path):
        return GitHubFile(path, hashlib.sha256((repository / path).read_bytes()).hexdigest())

    detector = pretrained.RELEASES["paper-detector"]._replace(checkpoint=pin_file(DETECTOR_PATH))
    monkeypatch.setitem(pretrained.RELEASES, "paper-detector", detector)
    monkeypatch.setattr(pretrained, "VOCABULARY", pin_file(pretrained.VOCABULARY.path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    get_assets_path = partial(cached_assets_path, assets_dir=tmp_path / "assets")
    monkeypatch.setattr("huggingface_hub.cached_assets_path", get_assets_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=repository)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(downloads, "GITHUB_URL", url)
        download = partial(hf_hub_download, endpoint=url)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield paths
        server.shutdown()


@pytest.fixture
def offline(requests, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    yield
    assert not requests


def copy_file(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def get_suggested_paths(name):
    with pytest.raises(InputError, match="Download http") as raised:
        pretrained.resolve_model_directory(name)
    return [line.rpartition("save it as ")[2] for line in str(raised.value).splitlines()]


def test_a_detector_is_downloaded_once_and_needs_no_vocabulary(requests):
    for _ in range(2):
        assert vote2cap.load("paper-detector").config.captioner is None
    assert requests == [f"/{DETECTOR_PATH}"]


def test_a_download_with_a_wrong_digest_is_rejected_and_not_cached(tmp_path):
    with pytest.raises(InputError, match=r"SHA-256 is \w+, expected 0"):
        GitHubFile(DETECTOR_PATH, "0").fetch_file()
    assert not list(tmp_path.rglob("*.pth*"))


def test_a_failed_download_names_the_url_and_the_cache_path():
    with pytest.raises(
        InputError, match=r"404.*Download http\S+/absent.* as \S+/assets/\S+/absent"
    ):
        GitHubFile("absent", "0").fetch_file()


def test_offline_a_detector_loads_from_the_path_in_the_error(offline, repository):
    (path,) = get_suggested_paths("paper-detector")
    shutil.copy(repository / DETECTOR_PATH, path)
    assert vote2cap.load("paper-detector").config.input.normals == "authors"


def test_offline_a_captioner_loads_from_the_paths_in_the_error(offline, repository):
    for name, path in zip(("checkpoint.pth", "vocabulary.json"), get_suggested_paths("paper")):
        shutil.copy(repository / name, path)
    assert vote2cap.load("paper").config.captioner


def test_a_manually_placed_file_is_verified(offline, repository):
    (path,) = get_suggested_paths("paper-detector")
    shutil.copy(repository / "vocabulary.json", path)
    with pytest.raises(InputError, match=r"checkpoint_best\.pth: SHA-256 is"):
        pretrained.resolve_model_directory("paper-detector")


def test_a_checkpoint_in_the_hub_cache_is_used_without_a_request(repository, requests, tmp_path):
    cache = tmp_path / "hub" / f"models--{downloads.HUB_REPOSITORY.replace('/', '--')}"
    copy_file(repository / "checkpoint.pth", cache / "snapshots" / ("0" * 40) / CAPTIONER_PATH)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("0" * 40)
    assert vote2cap.load("paper").config.captioner
    assert requests == [f"/{pretrained.VOCABULARY.path}"]


def test_a_converted_model_opens_without_its_source_files(offline, tmp_path):
    (directory := tmp_path / "assets/vote2cap/released/default/paper").mkdir(parents=True)
    assert pretrained.resolve_model_directory("paper") == directory


def test_describe_with_a_detector_prints_no_caption_column(tmp_path):
    scan = write_room(tmp_path / "room.ply", make_room())
    table = CliRunner().invoke(app, ["describe", str(scan), "--model", "paper-detector"]).stdout
    assert "label" in table and "caption" not in table.partition("\n")[2]


def test_find_with_a_detector_is_rejected():
    with pytest.raises(
        InputError, match=r"find requires a captioner, but config.captioner is None"
    ):
        vote2cap.load("paper-detector").find("room.ply", "the couch")
