"""A project's own Python: an encoder, a detector, a captioner, a loss and a data set."""

import shutil

import pytest
import tiny
import torch
from project import LEAN, Project, read_documented_example
from ruamel.yaml import YAML

import vote2cap
from vote2cap import InputError
from vote2cap.datasets import sources
from vote2cap.model.captioner import Captioner
from vote2cap.model.generation.search import beam_search, greedy_search
from vote2cap.model.network import Vote2Cap

pytestmark = pytest.mark.xdist_group("own code")
PARTS = """
import torch
from torch import nn

from vote2cap.model.captioner import Captioner
from vote2cap.model.detector import Detector

from . import relative
import plain
from lab.consts import OFFSET

DYNAMIC = __import__("importlib").import_module("tools." + "dynamic")
open("ran", "w").close()


class Shifted(Detector):
    def forward(self, cloud, patches=None):
        found = super().forward(cloud, patches)
        return found._replace(boxes=found.boxes + relative.SHIFT * plain.SCALE + OFFSET)

    def never_called_in_training(self):
        from lab.lazy import VALUE

        return VALUE


class Recurrent(Captioner):
    def __init__(self, config, detector, words, layers):
        super().__init__(config, detector, words)
        self.recurrent = nn.GRU(detector.width, detector.width, layers, batch_first=True)

    def forward(self, clues, words):
        start = clues.prefix[:, None, :1].expand(-1, words.shape[1], -1, -1)
        inputs = torch.cat([start, self.language.embedding(words[..., :-1])], 2)
        return self.language.logits(self.recurrent(inputs.flatten(0, 1))[0].view_as(inputs))
"""


@pytest.fixture
def project(tmp_path):
    made = Project.create(tmp_path / "project", **LEAN)
    with made.enter():
        yield made


def test_the_manuals_example_trains_counts_in_the_key_and_is_an_ablation(project):
    (mine := project.directory / "mine.py").write_text(
        read_documented_example("own-code.md", "class GatedEncoder")
    )
    changes = YAML(typ="safe").load(read_documented_example("own-code.md", "ablations:"))
    project.set(**{"scst.epochs": 0, "ablations": changes["ablations"] | {"seeds": [0, 1]}})
    project.make("ablations")
    table = project.read_json("data/ablations/metrics.json")["variants"]
    assert all(
        len(table[name]["mAP@0.5"]["difference"]["interval"]) == 2 for name in ("gated", "upright")
    )
    assert (
        len({f.read_bytes() for f in project.directory.glob("data/work/pretrain-*/*/model.*")}) == 6
    )

    for section, values in (
        YAML(typ="safe").load(read_documented_example("own-code.md", "  added_loss:")).items()
    ):
        project.set(**{f"{section}.{key}": value for key, value in values.items()})
    project.make("mle_nr3d")
    assert project.read_json("data/models/nr3d/mle/origin.json")["own_code"].keys() == {"mine.py"}
    assert (project.directory / "data/models/pretrain/curves/loss/added.tsv").exists()
    weights = project.read("data/models/pretrain/model.safetensors")
    mine.write_text(f"# A comment\n{mine.read_text()}")
    assert "pretrain" not in project.list_stale_stages()
    mine.write_text(mine.read_text().replace("sigmoid", "tanh"))
    assert project.make("pretrain") == ["pretrain"]
    assert project.read("data/models/pretrain/model.safetensors") != weights
    mine.write_text(mine.read_text().replace("tanh", "sigmoid"))
    assert project.make("pretrain") == []
    assert project.read("data/models/pretrain/model.safetensors") == weights


def test_a_model_keeps_its_code_and_runs_it_only_if_trusted(project, tmp_path):
    (folder := project.directory / "lab").mkdir()
    sources = {"lab/relative": "SHIFT = 0.01", "lab/plain": "SCALE = 1", "lab/lazy": "VALUE = 7"}
    sources |= {"lab/consts": "OFFSET = 0.0", "tools/dynamic": "VALUE = 2"}
    (project.directory / "tools").mkdir()
    for name, source in (sources | {"lab/parts": PARTS, "lab/unused": "VALUE = 3"}).items():
        (project.directory / f"{name}.py").write_text(source)
    captioner = {"use": "lab/parts.py:Recurrent", "options": {"layers": 2}}
    project.set(**{"detector.code": "lab/parts.py:Shifted", "captioner.code": captioner})
    project.make()
    (folder / "unused.py").write_text("VALUE = 4")
    assert project.list_stale_stages() == set()
    for name, source in sources.items():
        (project.directory / f"{name}.py").write_text(f"{source}1")
        assert "pretrain" in project.list_stale_stages()
        (project.directory / f"{name}.py").write_text(source)

    model = shutil.copytree(project.directory / "data/models/nr3d/scst", tmp_path / "model")
    shutil.rmtree(folder)
    shutil.rmtree(project.directory / "tools")
    (project.directory / "ran").unlink()
    with pytest.raises(InputError, match=r"lab/parts\.py:Shifted.*--trust-code"):
        vote2cap.load(model)
    assert not (project.directory / "ran").exists()
    loaded = vote2cap.load(model, trust_code=True)
    assert (
        loaded.network.captioner.recurrent.num_layers == 2 and (project.directory / "ran").exists()
    )
    assert loaded.network.detector.never_called_in_training() == 7


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("absent.py:A", r"absent\.py: no such file"),
        ("broken.py:A", r"broken\.py, line 1"),
        ("fine.py:B", "no class or function B"),
        ({"use": "fine.py:A", "options": {"dept": 1}}, "fine.py:A: .*argument 'dept'"),
    ],
)
def test_errors_in_naming_code_are_explained(project, code, message):
    (project.directory / "broken.py").write_text("class A(")
    (project.directory / "fine.py").write_text("def A(config, feature_width, depth=1): pass")
    project.set(**{"detector.encoder": code})
    with pytest.raises(InputError, match=message):
        project.make("pretrain")


def test_searching_without_a_cache_finds_the_same_sentences():
    class Plain(Captioner):
        def forward(self, clues, words):
            return super().forward(clues, words)

    model, rows = Vote2Cap(tiny.CONFIG, tiny.VOCABULARY).eval(), torch.arange(6)
    torch.nn.init.normal_(model.captioner.language.embedding.weight, std=0.5)
    plain = Plain(tiny.CONFIG.captioner, tiny.CONFIG.detector, len(tiny.VOCABULARY)).eval()
    plain.load_state_dict(model.captioner.state_dict())
    found = model.detector(torch.rand(1, 256, 10))
    clues = plain.clues(plain.look(found, 0 * rows, rows))
    for search in (greedy_search, lambda *given: beam_search(*given, 3, keep=3).scores):
        torch.testing.assert_close(search(plain, clues), search(model.captioner, clues))


@pytest.mark.parametrize("where", ["project", "package"])
def test_a_data_set_costs_one_file_and_one_line(project, monkeypatch, where):
    from own_data import write_office

    (project.directory / "offices.py").write_text(
        read_documented_example("architecture.md", "class Offices")
    )
    rows = ["scene,split,label,x,y,z,width,depth,height,caption"]
    for number, split in enumerate(["train", "train", "val"]):
        scene = write_office(f"room{number}", split, number, project.directory / "data/raw")
        rows += (
            ",".join(
                map(
                    str,
                    [scene["name"], split, o["label"], *o["center"], *o["size"], o["captions"][0]],
                )
            )
            for o in scene["objects"]
        )
    (project.directory / "data/raw/objects.csv").write_text("\n".join(rows))
    monkeypatch.syspath_prepend(project.directory)
    monkeypatch.setitem(sources.SOURCES, "offices", "offices:Offices")
    source = "offices.py:Offices" if where == "project" else "offices"
    project.set(source=source, datasets=["captions"], **{"scst.epochs": 0})
    project.make("report" if where == "project" else "scenes")
    assert project.read_json("data/scenes/origin.json")["name"] == "Offices"
    if where == "project":
        assert project.read_json("data/results/metrics.json").keys() == {
            "data",
            "detection",
            "captions",
        }
        assert "lamp" in vote2cap.load("data/models/captions/mle").classes
        with (project.directory / "offices.py").open("a") as file:
            file.write("UNUSED = 1")
        assert project.make("mle_captions") == ["scenes", "annotations_captions"]
