"""Bootstrap intervals, paired comparisons and the Scan2Cap online benchmark."""

import zipfile

import numpy as np
import pytest
from test_scoring import SCORING, make_ground_truth, make_predictions

from vote2cap import InputError
from vote2cap.data.annotations import build_references, read_captions
from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.metrics.baselines import compute_best_reference_scores
from vote2cap.metrics.benchmark import check_submission, compute_benchmark_scores, write_submission
from vote2cap.metrics.bootstrap import (
    Score,
    compute_percentile_interval,
    estimate_mean_over_seeds,
    sample_scene_counts,
)
from vote2cap.metrics.detection import bootstrap_detection_scores, compute_detection_scores
from vote2cap.metrics.meteor import Meteor
from vote2cap.metrics.predictions import read_predictions
from vote2cap.metrics.protocols import evaluate_scan2cap
from vote2cap.metrics.records import Estimate, compare_estimates, read_estimates, write_estimates
from vote2cap.metrics.text import compute_text_score

RESAMPLE_INDEX = 3


@pytest.fixture(scope="module")
def scoring_inputs():
    """The predictions, ground truth and references of the parity test vectors."""
    labels, scans = LabelMap.from_file(SCORING / "labels.tsv"), (SCORING / "scans").iterdir()
    targets = {scan.name: read_scan(scan, labels).objects for scan in sorted(scans)}
    references = build_references(read_captions(SCORING / "ScanRefer_filtered_val.json"), targets)
    return read_predictions(SCORING / "predictions.json", SCANNET_CLASSES), targets, references


@pytest.fixture(scope="module")
def resampled_inputs(scoring_inputs):
    """`scoring_inputs` with each scene copied, under a new name, as often as in the resample."""
    predictions, targets, references = scoring_inputs
    counts = zip(targets, sample_scene_counts(len(targets))[RESAMPLE_INDEX])
    sources = {f"{scene}#{i}": scene for scene, count in counts for i in range(int(count))}
    copied_references = {
        (name, object_id): sentences
        for name, source in sources.items()
        for (scene, object_id), sentences in references.items()
        if scene == source
    }
    return (
        {name: predictions[source] for name, source in sources.items()},
        {name: targets[source] for name, source in sources.items()},
        copied_references,
    )


@pytest.fixture(scope="module")
def meteor():
    return Meteor()


def test_detection_bootstrap_matches_scoring_the_resampled_scenes(scoring_inputs, resampled_inputs):
    expected = compute_detection_scores(*resampled_inputs[:2])
    for name, samples in bootstrap_detection_scores(*scoring_inputs[:2]).items():
        assert samples[RESAMPLE_INDEX] == pytest.approx(expected[name])


def test_caption_bootstrap_matches_scoring_the_resampled_scenes(
    scoring_inputs, resampled_inputs, meteor
):
    result = evaluate_scan2cap(*scoring_inputs, meteor, ["B-4", "M", "R"])
    expected = evaluate_scan2cap(*resampled_inputs, meteor, ["B-4", "M", "R"]).totals
    scenes = [scene for scene, _ in scoring_inputs[2]]
    for name, score in result.scores.items():
        assert score.bootstrap_totals(scenes)[RESAMPLE_INDEX] == pytest.approx(expected[name])


def test_meteor_statistics_aggregate_to_the_total_with_an_exact_match(meteor):
    score = compute_text_score("M", ["a red box", "b c"], [["a red box"], ["c b"]], meteor)
    assert score.aggregate(score.statistics.sum(0)) == pytest.approx(score.total)


def test_intervals_have_nominal_coverage_under_within_scene_correlation():
    rng, scenes = np.random.default_rng(0), np.arange(600) // 10
    trials = (rng.normal(size=60)[scenes] + rng.normal(size=600) for _ in range(200))
    samples = (Score.from_item_scores(trial).bootstrap_totals(scenes) for trial in trials)
    bounds = np.array(list(map(compute_percentile_interval, samples)))
    assert 0.9 < ((bounds[:, 0] < 0) & (bounds[:, 1] > 0)).mean() < 0.99
    assert np.diff(bounds).mean() == pytest.approx(2 * 1.96 * (1.1 / 60) ** 0.5, rel=0.1)


def test_paired_comparison_detects_a_difference_despite_overlapping_intervals(tmp_path):
    rng, scenes = np.random.default_rng(0), np.arange(50)
    baseline = rng.normal(50, 20, 50)
    for name, per_item in {"a": baseline, "b": baseline + rng.normal(1, 0.5, 50)}.items():
        score = Score.from_item_scores(per_item)
        estimate = Estimate(score.total, score.bootstrap_totals(scenes), "s")
        write_estimates({"C": estimate}, tmp_path / name)
    first, second = (read_estimates(tmp_path / name) for name in "ab")
    assert first["C"].interval[1] > second["C"].value
    paired_interval = compare_estimates(first, second)["C"]["interval"]
    assert paired_interval == pytest.approx((0.86, 1.14), abs=0.15)


def test_paired_comparison_rejects_runs_on_different_scenes():
    estimate = Estimate(1.0, np.ones(10), "s")
    with pytest.raises(InputError, match="different scenes"):
        compare_estimates({"C": estimate}, {"C": estimate._replace(scenes="other")})


def test_seed_interval_is_the_student_t_interval_without_scene_variance():
    mean, bounds = estimate_mean_over_seeds([1, 2, 3], np.ones((3, 10)))
    assert (mean, *bounds) == pytest.approx((2, 2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)


def test_benchmark_penalises_false_positives_with_one_to_one_matching():
    references = {("s", 0): [["a", "chair"]], ("s", 1): [["a", "chair"]]}
    predictions = make_predictions(
        (0.1, 0.9, "a chair"), (20, 0.9, "a chair"), (30, 0.1, "a chair")
    )
    scores = compute_benchmark_scores(predictions, make_ground_truth(0, 0.2, 30), references, None)
    rouge = {name: (row["R@0"], row["R@0.5"]) for name, row in scores.items()}
    assert rouge["precision"] == pytest.approx((200 / 3, 100 / 3))
    assert rouge["recall"] == pytest.approx((100, 50)) and rouge["F1"] == pytest.approx((80, 40))


def test_write_submission_creates_a_valid_archive(tmp_path):
    write_submission(make_predictions((0, 0.9, "a chair")), tmp_path)
    check_submission(tmp_path, ["s"])
    assert b'"sos a chair eos"' in zipfile.ZipFile(tmp_path / "submission.zip").read("pred.json")


def test_check_submission_rejects_a_missing_scene(tmp_path):
    write_submission(make_predictions((0, 0.9, "a chair")), tmp_path)
    with pytest.raises(InputError, match="missing test scenes: t"):
        check_submission(tmp_path, ["s", "t"])


def test_best_reference_score_is_the_maximum_cider_over_the_references(scoring_inputs):
    references = scoring_inputs[2]
    texts = [[" ".join(tokens) for tokens in group] for group in references.values()]
    candidate_sets = [[group[i % len(group)] for group in texts] for i in range(9)]
    scores = [compute_text_score("C", candidates, texts).per_item for candidates in candidate_sets]
    np.testing.assert_allclose(compute_best_reference_scores(references), np.max(scores, 0))
