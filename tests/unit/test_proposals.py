"""Proposals and their geometry features, simulated detector noise, and mirrored captions."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from vote2cap.data.batches import TrainingBatches
from vote2cap.data.config import AugmentConfig
from vote2cap.data.detector_noise import DetectorNoise
from vote2cap.data.proposals import Proposals
from vote2cap.data.transforms import transform_boxes
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.metrics.grounding import evaluate_caption_grounding, evaluate_reference_grounding
from vote2cap.metrics.protocols import Match
from vote2cap.model.deduplication import pool_duplicate_labels
from vote2cap.model.objects.features import (
    ATTRIBUTE_COUNT,
    RELATION_COUNT,
    compute_geometry_features,
)
from vote2cap.text.left_right import swap_left_right
from vote2cap.train.validation import select_held_out_scenes


def build_proposals(boxes, labels, scores=None):
    scores = [1] * len(labels) if scores is None else scores
    return Proposals.from_labels(boxes, labels, scores, [None] * len(labels))


def generate_proposals(seed, count=9):
    rng = np.random.default_rng(seed)
    boxes = np.c_[rng.uniform(-3, 3, (count, 3)), rng.uniform(0.1, 1, (count, 3))]
    return build_proposals(boxes, rng.choice(["chair", "table", "trash can"], count).tolist())


@given(st.integers(0, 999), st.integers(1, 3), st.floats(-20, 20))
def test_relations_are_invariant_to_translation_and_right_angle_rotation(seed, quarters, shift):
    proposals = generate_proposals(seed)
    boxes = transform_boxes(proposals.boxes, build_z_rotation(quarters * np.pi / 2).round())
    boxes[:, :3] += shift
    original = compute_geometry_features(proposals, 6)
    transformed = compute_geometry_features(replace(proposals, boxes=boxes), 6)
    assert original.relations.shape == (9, 6, RELATION_COUNT)
    assert original.attributes.shape == (9, ATTRIBUTE_COUNT)
    assert (original.neighbours == transformed.neighbours).all()
    np.testing.assert_allclose(original.relations, transformed.relations, atol=2e-3)


def test_neighbours_are_the_nearest_confident_objects_without_duplicates():
    cubes = [[x, 0, 0.5, 1, 1, 1] for x in (0, 4, 2, 2.05, 1.1, 0.05)]
    labels, scores = ["bed", "sofa", "desk", "table", "lamp", "cot"], [1, 1, 0.9, 0.8, 0.3, 0.7]
    geometry = compute_geometry_features(build_proposals(cubes, labels, scores), 4)
    assert geometry.neighbours[[0, 4, 5]].tolist() == [[0, 2, 1, -1], [4, 2, 0, 1], [5, 2, 1, -1]]
    assert not geometry.relations[0, 3].any()


def test_left_is_relative_to_a_viewer_facing_the_nearest_wall():
    north = [[0, 2.8, 1, 1, 0.2, 1], [-1, 2.6, 0.5, 0.4, 0.4, 1]]
    room_box = np.array([0, 0, 1, 6, 6, 2])
    proposals = replace(build_proposals(north, ["window", "lamp"]), room_box=room_box)
    ahead, left = compute_geometry_features(proposals, 2).relations[0, 1, :2]
    assert left > 1 and ahead < 0


@pytest.mark.parametrize("boxes", [[[0, 0, 0, 0, 0, 0]], [[1, 1, 1, 1, 1, 0]] * 3])
def test_degenerate_and_duplicate_boxes_have_finite_features(boxes):
    geometry = compute_geometry_features(
        build_proposals(boxes, ["rug"] * len(boxes), [0] * len(boxes)), 3
    )
    assert np.isfinite(geometry.attributes).all() and np.isfinite(geometry.relations).all()


def test_duplicate_boxes_with_different_labels_are_merged():
    boxes = [[0, 0, 0, 1, 1, 1], [3, 0, 0, 1, 1, 1], [0, 0, 0.001, 1, 1, 1]]
    pooled = pool_duplicate_labels(
        build_proposals(boxes, ["table", "lamp", "desk"], [0.4, 0.1, 0.8])
    )
    assert pooled.labels == ["desk", "lamp"] and pooled.is_object.all()
    assert pooled.objectness == pytest.approx([0.8, 0.1])
    assert pooled.get_class_probabilities(["desk", "table"])[0] == pytest.approx([1, 0.5])


def test_point_statistics_fill_room_box_and_missing_colours():
    scene = tiny.make_scene(0)
    ground_truth = scene.objects.to_proposals()
    ground_truth.colours[2] = 1, 2, 3
    proposals = scene.add_point_statistics(ground_truth)
    assert proposals.colours.tolist() == [[255, 0, 0], [0, 255, 0], [1, 2, 3]]
    assert proposals.room_box[3:] == pytest.approx(np.ptp(scene.xyz, axis=0))


@given(st.integers(0, 999))
def test_detector_noise_preserves_object_indices(seed):
    ground_truth = generate_proposals(seed, 30)
    noise, rng = DetectorNoise([ground_truth]), np.random.default_rng(seed)
    clean, noisy = noise(ground_truth, rng, level=0), noise(ground_truth, rng)
    assert np.allclose(clean.boxes, ground_truth.boxes) and clean.labels == ground_truth.labels
    assert 0 < abs(noisy.boxes[:30] - ground_truth.boxes).max() < 0.3 and noisy.is_object.all()


@pytest.mark.parametrize(
    ("sentence", "mirrored"),
    [
        (
            "the leftmost chair , to the right of a bed",
            "the rightmost chair , to the left of a bed",
        ),
        ("it is right next to the left door", "it is right next to the right door"),
        ("on the right next to the sink", "on the left next to the sink"),
        ("right of the desk", "left of the desk"),
    ],
)
def test_swap_left_right_swaps_directions_but_not_adverbs(sentence, mirrored):
    assert swap_left_right(sentence.split()) == mirrored.split()


def test_mirrored_sample_uses_the_mirrored_captions():
    scene, (original, mirrored) = tiny.make_scene(0), ([4, 3], [5, 3])
    sentences = {(scene.name, 0): [original], (scene.name, ~0): [mirrored]}
    batches = TrainingBatches([scene], tiny.CONFIG.input, AugmentConfig(), 1, 20, 0, sentences, 8)

    def compute_handedness(boxes):
        return np.sign(np.linalg.det(np.asarray(boxes[1:3, :2] - boxes[0, :2])))

    preserved = [
        compute_handedness(batches[n].boxes[0]) == compute_handedness(scene.boxes)
        for n in range(20)
    ]
    captions = [batches[n].words[0].tolist() for n in range(20)]
    assert captions == [original if is_preserved else mirrored for is_preserved in preserved]
    assert len(set(preserved)) == 2


def test_held_out_split_contains_all_scans_of_a_room():
    scenes = [f"scene{room:04}_0{scan}" for room in range(30) for scan in range(2)]
    held_out = select_held_out_scenes(scenes, 0.1)
    assert len(held_out) == 6 and len({name[:9] for name in held_out}) == 3
    assert held_out == select_held_out_scenes(scenes[::-1], 0.1)
    assert held_out < select_held_out_scenes(scenes, 0.2)


def test_reference_grounding_accuracy_depends_on_the_iou_threshold():
    scene = tiny.make_scene(0)
    ground_truth, references = {"s0": scene.objects}, tiny.make_references([scene])
    first, second, _ = scene.boxes.tolist()
    shifted = [first[0] + first[3] / 2, *first[1:]]  # IoU 1/3
    scores = evaluate_reference_grounding(
        {"s0": [first, shifted, second, None, None, None]}, ground_truth, references
    )
    assert [scores[f"Acc@{k}"].total for k in (0.25, 0.5)] == pytest.approx([50, 100 / 3])


def test_caption_shared_by_two_objects_grounds_only_one():
    scene = tiny.make_scene(0)
    ground_truth, references = {"s0": scene.objects}, tiny.make_references([scene])
    boxes = {"s0": {"a box": scene.boxes[0].tolist()}}
    matches = [Match("a box", 0.9), Match("a box", 0.8), Match("missed", 0.1)]
    assert evaluate_caption_grounding(boxes, matches, ground_truth, references).total == 50
