"""Error analysis, exported score tables, run comparison and training logs."""

import csv
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.scene import Objects
from vote2cap.metrics.bootstrap import Score
from vote2cap.metrics.records import compute_estimates, write_estimates
from vote2cap.model.checkpoints.metadata import read_config
from vote2cap.report.error_analysis import classify_errors, compute_cider_losses
from vote2cap.train import metrics_log
from vote2cap.utils import progress

LABELS = ["office chair", "desk", "lamp", "bed", "table"]
GROUND_TRUTH = {"s": Objects.of([(x, 0, 0, 1, 1, 1) for x in (0, 1, 2, 9, 20)], LABELS, LABELS)}
REFERENCES = ["a gray chair . it is at the desk .", "the chair near a black desk"]


def make_row(caption, iou=0.6, cider=0, object_id=0, references=REFERENCES):
    """Return a row of objects.parquet for the scene "s"."""
    row = {"scene": "s", "object_id": object_id, "caption": caption, "references": references}
    return row | {"iou": iou, "C@0.5": cider, "best_reference_C": 100}


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("caption", "cause"),
    [
        (REFERENCES[1], "Equals a reference"),
        ("this is a grey desk . it is by a chair", "Wrong class"),
        ("a red chair at the desk", "Wrong colour"),
        ("a grey chair next to the bed", "Wrong neighbour"),
        ("a grey chair next to the red lamp", "Other phrasing"),  # nearby, though in no reference
        ("a chair at the table", "Other phrasing"),  # the desk's references call it a table
    ],
)
def test_classify_errors_distinguishes_caption_errors_from_paraphrases(caption, cause):
    desk = make_row("", object_id=1, references=["a wooden table"])
    assert classify_errors([make_row(caption), desk], GROUND_TRUTH)[0] == cause


def test_cider_loss_is_attributed_to_one_cause_per_object():
    rows = [make_row("", 0), make_row("", 0.3), make_row("a bed", 0.5, 60)]
    losses = compute_cider_losses([*rows, make_row(REFERENCES[0], 0.9, 100)], GROUND_TRUTH)
    actual = {cause: tuple(loss.values()) for cause, loss in losses.items() if loss["objects"]}
    box_losses = {"Missed box": (1, 25), "Loose box": (1, 25)}
    assert actual == box_losses | {"Wrong class": (1, 10), "Equals a reference": (1, 0)}


def test_results_without_metrics_suggests_running_the_pipeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="snakemake all"):
        run_cli("results")


@pytest.fixture
def metrics_files(tmp_path, monkeypatch):
    """A working directory with run and VLM metrics whose names require escaping."""
    monkeypatch.chdir(tmp_path)
    scores = {"mle": {"scan2cap": {"C@0.5": 61.24, "M@0.5": None}}}
    answers = {"EM1": 50.0, "Sim": 0.8126, "intervals": {"EM1": [], "Sim": []}}
    metrics_by_directory = {
        "results": {"data": "=R&D_1", "detection": {"mAP@0.5": 52.0}, "a|b": scores},
        "vlm/scores": {"data": "rooms", "protocol": "default"}
        | {"tasks": {"sqa3d": {"model": answers, "blind": answers}}},
    }
    for directory, metrics in metrics_by_directory.items():
        (tmp_path / "data" / directory).mkdir(parents=True)
        (tmp_path / "data" / directory / "metrics.json").write_text(json.dumps(metrics))


def test_results_formats_csv(metrics_files):
    _, captions, model, _ = csv.DictReader(run_cli("results", "--format", "csv").splitlines())
    assert [captions[key] for key in ("data", "C@0.5", "M@0.5")] == ["'=R&D_1", "61.2", ""]
    assert [model[key] for key in ("row", "EM1", "Sim")] == ["sqa3d model", "50.0", "0.813"]


def test_results_formats_latex(metrics_files):
    latex = run_cli("results", "--format", "latex")
    assert r"on =R\&D\_1." in latex and r"a$|$b mle & 61.2 & -- \\" in latex


def test_results_formats_markdown(metrics_files):
    assert r"| a\|b mle | 61.2 |  |" in run_cli("results", "--format", "markdown").splitlines()


def test_results_prints_unrounded_json(metrics_files):
    assert json.loads(run_cli("results", "--json"))[1]["rows"]["a|b mle"]["C@0.5"] == 61.24


def test_compare_lists_score_differences_and_changed_parameters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, offset in {"a": 0, "b": 2, "c": -1}.items():
        (tmp_path / name).mkdir()
        scores = {"C@0.5": Score.from_item_scores(np.array([10.0, 90]) + offset)}
        estimates = compute_estimates(scores, ["s", "t"])
        write_estimates(estimates, tmp_path / name / "intervals.parquet")
        parameters = {"seed": 0, "mle": {"epochs": 5 + offset, "batch_size": 4}}
        origin = {"parameters": parameters, "code_digest": "x", "data_digest": "y"}
        (tmp_path / name / "origin.json").write_text(json.dumps(origin))
    lines = [" ".join(line.split()) for line in run_cli("compare", "a", "b", "c").splitlines()]
    assert {"C@0.5 50.0 52.0 +2.0 +2.0 to +2.0 *", "mle.epochs 5 7 4"} <= set(lines)
    assert not any("batch_size" in line for line in lines)
    assert json.loads(run_cli("compare", "a", "b", "c", "--json"))["c"]["C@0.5"]["difference"] == -1


def test_track_progress_logs_the_remaining_time_every_minute(monkeypatch, capsys):
    clock = iter(range(0, 10**4, 25))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    assert list(progress.track_progress(range(7), "mle", 10, 3)) == list(range(7))
    assert capsys.readouterr().err == "mle: 6 of 10, 0:01:40 left\nmle: 9 of 10, 0:00:25 left\n"


def test_metrics_logger_writes_to_tensorboard_if_installed(tmp_path, monkeypatch):
    calls = []
    writer = SimpleNamespace(add_scalar=lambda *args: calls.append(args), close=lambda: None)
    stub = SimpleNamespace(SummaryWriter=lambda directory, **_: calls.append(directory) or writer)
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", stub)
    monkeypatch.setattr(metrics_log, "find_spec", lambda name: name == "tensorboard")
    metrics_log.MetricsLogger(tmp_path).write(7, {"loss/total": 0.5})
    assert calls == [tmp_path / "tensorboard", ("loss/total", 0.5, 7)]


def test_read_config_of_a_disabled_stage_suggests_the_available_model(tmp_path):
    (model_directory := tmp_path / "data/models/nr3d/mle").mkdir(parents=True)
    (model_directory / "config.json").write_text("{}")
    with pytest.raises(InputError, match=r"is disabled in params.yaml.*nr3d/mle can be used"):
        read_config(model_directory.with_name("scst"))
