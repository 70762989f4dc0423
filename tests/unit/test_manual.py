"""The manual's generated page, its links, and the examples that no other test runs."""

import re
import runpy

import pytest
import tiny
import torch
from project import REPOSITORY, read_documented_example

import vote2cap
from vote2cap.data.store import write_scene
from vote2cap.files import write_json
from vote2cap.model.checkpoints.storage import save_model
from vote2cap.model.network import Vote2Cap

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


def test_the_parameter_reference_is_up_to_date():
    tool = runpy.run_path(REPOSITORY / "tools/write_parameter_reference.py")
    assert tool["REFERENCE_PATH"].read_text(encoding="utf-8") == tool["build_reference"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_documented_training_loop_changes_and_saves_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes, network = list(map(tiny.make_scene, range(2))), Vote2Cap(tiny.CONFIG, tiny.VOCABULARY)
    for scene in scenes:
        write_scene(scene, tmp_path / f"data/scenes/{scene.name}.zarr")
    splits = {"train": [scene.name for scene in scenes], "val": []}
    write_json(tmp_path / "data/scenes/manifest.json", {"format": 2, "splits": splits})
    save_model(network, tmp_path / "data/models/pretrain", {})
    exec(read_documented_example("python.md", "loss.backward()"), {})
    tuned = vote2cap.load("tuned", device="cpu").network
    assert not torch.equal(*(n.detector.heads.size[0].weight for n in (network, tuned)))
