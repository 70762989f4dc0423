"""Detection and caption metrics, against hand-computed values and reference implementations."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parity_vectors import PARITY
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vote2cap import InputError
from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.proposals import Proposals
from vote2cap.data.scene import Objects
from vote2cap.metrics.baselines import select_baseline_caption
from vote2cap.metrics.cider import CiderD
from vote2cap.metrics.detection import compute_detection_scores
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.predictions import read_predictions, write_predictions
from vote2cap.metrics.protocols import Match, evaluate_scan2cap, evaluate_strict, match_objects
from vote2cap.metrics.scoring import score_file
from vote2cap.metrics.text import compute_text_score

SCORING = PARITY / "scoring"
CHAIR = 2


def make_unit_cubes(*xs):
    return np.array([[x, 0, 0, 1, 1, 1] for x in xs], float).reshape(-1, 6)


def make_ground_truth(*xs):
    """Return the scene "s" with one unit-cube chair at each of `xs`."""
    return {"s": Objects.of(make_unit_cubes(*xs), ["chair"] * len(xs), SCANNET_CLASSES)}


def make_predictions(*rows):
    """Return chair predictions for the scene "s", one for each (x, objectness, caption) row."""
    xs, objectness, captions = zip(*rows)
    probabilities = np.zeros((len(rows), 19))
    probabilities[:, CHAIR], probabilities[:, -1] = objectness, 1 - np.array(objectness)
    return {"s": Proposals(make_unit_cubes(*xs), probabilities, list(captions), SCANNET_CLASSES)}


def test_scores_match_the_reference_implementation():
    files = "predictions.json", "ScanRefer_filtered_val.json", "scans", "labels.tsv"
    scores = score_file(*(SCORING / name for name in files))
    expected = json.loads((SCORING / "expected.json").read_text())
    assert scores["scan2cap"] == pytest.approx(expected["scan2cap"], abs=0.01)
    for name, value in expected["detection"].items():
        assert scores["detection"][name] == pytest.approx(value, abs=0.01)
    assert scores["strict"].keys() == scores["scan2cap"].keys()


def test_average_precision_matches_hand_computed_values():
    # A true positive, a duplicate, a match at IoU 1/3, and a box below MIN_OBJECTNESS.
    predictions = make_predictions((0, 0.9, ""), (0, 0.8, ""), (5.5, 0.7, ""), (9, 0.04, ""))
    scores = compute_detection_scores(predictions, make_ground_truth(0, 5, 9))
    assert scores["AP@0.25"] == pytest.approx({"chair": 100 * (1 + 2 / 3) / 3})
    assert [scores["AR@0.25"], scores["mAP@0.5"]] == pytest.approx([200 / 3, 100 / 3])


def test_mean_average_precision_is_zero_without_predictions():
    assert compute_detection_scores({}, make_ground_truth(0))["mAP@0.25"] == 0


def test_exclusive_matching_assigns_a_prediction_only_to_its_highest_iou_box():
    predictions = make_predictions((0.1, 0.9, "a"), (0, 0.4, "no object"))
    ground_truth = make_ground_truth(0, 0.1)
    references = {("s", 0): [], ("s", 7): []}  # object 1 has no references; object 7 has no box
    assert match_objects(predictions, ground_truth, references, exclusive=True)[0].iou == 0
    matches = match_objects(predictions, ground_truth, references, exclusive=False)
    assert matches == [Match("a", pytest.approx(0.9 / 1.1)), Match()]


def test_a_miss_has_a_nonzero_score_only_under_scan2cap():
    texts = "a red chair by the wall", "one blue seat in that corner"
    references = {("s", i): [text.split()] for i, text in enumerate(texts)}
    predictions = make_predictions((0, 0.9, texts[0]), (5.5, 0.9, texts[1]))
    arguments = predictions, make_ground_truth(0, 5), references
    strict = evaluate_strict(*arguments).totals
    expected = {"C@0.25": 1000, "C@0.5": 500, "B-4@0.5": 50, "R@0.5": 50, "M@0.5": None}
    assert {name: strict[name] for name in expected} == pytest.approx(expected)
    miss_rouge = (1 + 1.2**2) * 0.25 / (0.25 + 1.2**2)  # `sos eos` recalls 2 of 8 tokens
    assert evaluate_scan2cap(*arguments).totals["R@0.5"] == pytest.approx(50 + 50 * miss_rouge)


def test_predictions_round_trip_through_json(tmp_path):
    expected = make_predictions((1.25, 0.75, "sosa eos chaos"), (3, 0.25, ""))
    write_predictions(expected, tmp_path / "p.json", SCANNET_CLASSES)
    actual = read_predictions(tmp_path / "p.json", SCANNET_CLASSES)
    np.testing.assert_equal(vars(actual["s"]), vars(expected["s"]))


def test_classes_are_matched_by_name_not_by_index(tmp_path):
    classes, path = ["plant", "chair"], tmp_path / "p.json"
    ground_truth = {"s": Objects.of(make_unit_cubes(0, 5), classes, classes)}
    write_predictions(make_predictions((0, 0.9, "a"), (5, 0.8, "b")), path, classes)
    scores = compute_detection_scores(read_predictions(path, classes), ground_truth)
    assert scores["AP@0.5"] == {"plant": 0, "chair": 50}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"box": [0] * 6}, "box must be 8 x 3"),
        ({"sem_prob": [float("nan")] * 18}, "sem_prob must be 18 finite"),
        ({"obj_prob": [-3, 4]}, "must be probabilities"),
        ({"caption": None}, "caption must be a string"),
    ],
)
def test_invalid_prediction_error_names_the_scene_index_and_key(tmp_path, overrides, message):
    entry = json.loads((SCORING / "predictions.json").read_text())["scene0000_00"][0]
    (tmp_path / "p.json").write_text(json.dumps({"s": [entry, entry | overrides]}))
    with pytest.raises(InputError, match=f"s, prediction 1: .*{message}"):
        read_predictions(tmp_path / "p.json", SCANNET_CLASSES)


def test_meteor_handles_protocol_delimiters_under_a_german_locale(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    candidates = ["the red chair", "the red\rchair", "the red ||| chair", ""]
    texts = ["the red chair", "the red\nchair", "the ||| red chair", "\u201cword\u201d " * 97]
    score = Meteor().compute_score(candidates, [[text] for text in texts])
    assert score.per_item.tolist() == [100, 100, 100, 0]


def test_meteor_loads_paraphrases_for_abbreviations_and_unregistered_words():
    meteor = Meteor()
    pairs = ("the U.S. flag", "the united states flag"), ("a rug close to it", "a rug next to it")
    actual = [meteor.compute_score([text], [[reference]]).total / 100 for text, reference in pairs]
    # Computed with pycocoevalcap, which loads the full paraphrase table.
    assert actual == pytest.approx([0.7695530726, 0.8222222222])


@pytest.mark.parametrize("shell_script", [None, "echo 'out of memory' >&2", "read line; echo 1.0"])
def test_meteor_is_none_if_java_is_missing_or_fails(tmp_path, monkeypatch, caplog, shell_script):
    monkeypatch.setenv("PATH", str(tmp_path))
    if shell_script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{shell_script}\n")
        (tmp_path / "java").chmod(0o755)
    predictions, references = make_predictions((0, 0.9, "a")), {("s", 0): [["a"]]}
    scores = evaluate_scan2cap(predictions, make_ground_truth(0), references, Meteor()).totals
    assert (scores["M@0.5"], scores["R@0.5"]) == (None, 100)
    assert caplog.text.count("METEOR is not computed") == 1


SENTENCES = st.lists(st.integers(0, 4), min_size=1, max_size=12)
REFERENCE_GROUPS = st.lists(SENTENCES, min_size=1, max_size=3)
CORPORA = st.lists(REFERENCE_GROUPS, min_size=2, max_size=5)


def join_tokens(tokens):
    return " ".join(map(str, tokens))


def compute_coco_cider(corpus, candidates):
    """Return pycocoevalcap's mean and per-object CIDEr."""
    references = {i: list(map(join_tokens, group)) for i, group in enumerate(corpus)}
    hypotheses = {i: [join_tokens(tokens)] for i, tokens in enumerate(candidates)}
    return Cider().compute_score(references, hypotheses)


@given(CORPORA, st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=12), min_size=5))
def test_cider_reward_matches_pycocoevalcap(corpus, candidates):
    candidates = candidates[: len(corpus)]
    token_ids = np.array([tokens + [9] * (12 - len(tokens)) for tokens in candidates])
    lengths, indices = np.array(list(map(len, candidates))), np.arange(len(corpus))
    actual = CiderD(corpus).score_candidates(token_ids[::-1], lengths[::-1], indices[::-1])[::-1]
    np.testing.assert_allclose(actual, compute_coco_cider(corpus, candidates)[1], atol=1e-9)


@given(st.lists(st.tuples(st.lists(st.integers(0, 6), max_size=40), REFERENCE_GROUPS), min_size=1))
def test_text_scores_match_pycocoevalcap(items):
    candidates = [join_tokens(tokens) for tokens, _ in items]
    references = [list(map(join_tokens, group)) for _, group in items]
    coco_inputs = dict(enumerate(references)), {i: [text] for i, text in enumerate(candidates)}
    bleu_totals, bleu_per_item = Bleu(4).compute_score(*coco_inputs, verbose=0)
    expected = {
        "C": Cider().compute_score(*coco_inputs),
        "R": Rouge().compute_score(*coco_inputs),
        "B-4": (bleu_totals[3], bleu_per_item[3]),
    }
    for metric, (total, per_item) in expected.items():
        score = compute_text_score(metric, candidates, references)
        actual = [score.total, *score.per_item]
        assert actual == pytest.approx(100 * np.r_[total, per_item], abs=1e-9)


@given(CORPORA)
def test_baseline_caption_maximises_mean_cider_over_the_training_set(corpus):
    delimited_corpus = [[["sos", *tokens, "eos"] for tokens in group] for group in corpus]

    def compute_mean_cider(tokens):
        return compute_coco_cider(delimited_corpus, [["sos", *tokens, "eos"]] * len(corpus))[0]

    references = {
        ("s", i): [list(map(str, tokens)) for tokens in group] for i, group in enumerate(corpus)
    }
    best = max(compute_mean_cider(tokens) for group in corpus for tokens in group)
    assert compute_mean_cider(select_baseline_caption(references).split()) == pytest.approx(best)
