from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from vote2cap import InputError
from vote2cap.data.batches import TrainingBatches, build_evaluation_cloud
from vote2cap.data.config import AugmentConfig, InputConfig
from vote2cap.data.loader import load_batches
from vote2cap.data.point_sampling import sample_points
from vote2cap.data.transforms import sample_crop

SCENE = tiny.make_scene(0)
SCENES = [tiny.make_scene(seed, objects=seed) for seed in range(5)]
CPU = torch.device("cpu")
seeds = st.integers(0, 2**31)


def find_source_indices(sample):
    """Return the mask of object points and their scene indices, matched by their unique z.

    The augmentations under test leave z unchanged.
    """
    on_object = sample.point_box >= 0
    return on_object, abs(sample.cloud[on_object, 2:3] - SCENE.xyz[:, 2]).argmin(1)


def test_channel_order_matches_the_paper():
    scene = replace(SCENE, multiview=np.random.default_rng(0).random((600, 128)).astype("f2"))
    config = InputConfig(100, ("height", "multiview", "colour", "normal"))
    sample = sample_points(scene, config, 0)
    on_object, indices = find_source_indices(sample)
    height = scene.xyz[:, 2:] - np.percentile(scene.xyz[:, 2], 0.99)
    colour = (scene.rgb - np.array([109.8, 97.2, 83.8])) / 256
    expected = np.c_[scene.xyz, colour, scene.normal, scene.multiview, height][indices]
    cloud = build_evaluation_cloud(scene, config, 0, "cpu")
    np.testing.assert_allclose(cloud[on_object], expected, atol=1e-6)


def test_missing_multiview_features_are_rejected():
    config = InputConfig(100, ("height", "multiview", "colour", "normal"))
    with pytest.raises(InputError, match="s0: no multiview data"):
        sample_points(SCENE, config, 0)


@pytest.mark.parametrize(("dropout", "workers"), [(0, 0), (0.5, 2)])
def test_load_batches_gathers_multiview_features_with_dropout(dropout, workers):
    scenes = [replace(s, multiview=s.xyz[:, 2:].repeat(128, 1).astype("f2")) for s in SCENES[1:]]
    config = InputConfig(100, ("multiview",), multiview_dropout=dropout)
    batches = TrainingBatches(scenes, config, AugmentConfig(), 2, 10, 0)
    clouds = torch.cat(
        [b.merge_multiview(config).cloud for b in load_batches(batches, 0, workers, CPU)]
    )
    dropped = ~clouds[..., 3:].any((1, 2))
    assert dropped.float().mean() == pytest.approx(dropout, rel=0.4)
    assert clouds[~dropped, :, 3:].equal(clouds[~dropped, :, 2:3].half().expand(-1, -1, 128))


def test_sampling_uses_replacement_only_if_the_scene_has_too_few_points():
    assert len(np.unique(sample_points(SCENE, InputConfig(600), 0).cloud, axis=0)) == 600
    assert len(sample_points(SCENE, InputConfig(601), 0).cloud) == 601


@given(seeds)
def test_augmentation_transforms_boxes_and_only_aligned_normals(seed):
    augment = AugmentConfig(max_turn_degrees=30)
    aligned, authors = (
        sample_points(SCENE, InputConfig(200, ("normal",), normals), seed, 0, augment)
        for normals in ("aligned", "authors")
    )
    on_object, indices = find_source_indices(aligned)
    xyz, normal = aligned.cloud[on_object, :3], aligned.cloud[on_object, 3:]
    box = aligned.boxes[aligned.point_box[on_object]]
    assert (abs(xyz - box[:, :3]) <= box[:, 3:] / 2 + 1e-5).all()
    np.testing.assert_allclose(
        xyz @ normal.T, SCENE.xyz[indices] @ SCENE.normal[indices].T, atol=1e-4
    )
    np.testing.assert_array_equal(authors.cloud[on_object, 3:], SCENE.normal_authors[indices])


@pytest.mark.parametrize(("mirror", "sign_count"), [(False, 1), (True, 4)])
def test_mirror_setting_controls_flips(mirror, sign_count):
    samples = (
        sample_points(SCENE, InputConfig(9), 0, e, AugmentConfig(mirror, 0)) for e in range(30)
    )
    assert len({tuple(np.sign(sample.boxes[0, :2])) for sample in samples}) == sign_count


@given(seeds)
def test_crop_keeps_min_points_and_the_boxes_centred_in_it(seed):
    indices, box_mask = sample_crop(SCENE.xyz, SCENE.boxes, 150, np.random.default_rng(seed))
    low, high, centres = SCENE.xyz[indices].min(0), SCENE.xyz[indices].max(0), SCENE.boxes[:, :3]
    assert 150 <= len(indices) < 600 and box_mask.any()
    assert box_mask.tolist() == ((centres >= low) & (centres <= high)).all(1).tolist()


def test_scene_below_min_points_is_not_cropped():
    indices, box_mask = sample_crop(SCENE.xyz, SCENE.boxes, 601, np.random.default_rng(0))
    assert len(indices) == 600 and box_mask.all()


def build_batches(batch_size, seed=0, **options):
    sentences = tiny.make_sentences(SCENES)
    return TrainingBatches(
        SCENES, InputConfig(64), AugmentConfig(), batch_size, 4, seed, sentences, 8, **options
    )


def test_sample_depends_only_on_seed_scene_and_epoch():
    def collect_clouds(dataset):
        return {
            (scene.name, epoch): cloud.tolist()
            for step in range(len(dataset))
            for (scene, epoch), cloud in zip(dataset.get_scene_epochs(step), dataset[step].cloud)
        }

    clouds, larger_batch_clouds = collect_clouds(build_batches(2)), collect_clouds(build_batches(4))
    assert clouds == larger_batch_clouds
    assert Counter(epoch for _, epoch in clouds) == dict.fromkeys(range(4), 5)
    assert clouds["s1", 0] != clouds["s1", 1]
    assert clouds["s1", 0] != collect_clouds(build_batches(2, seed=1))["s1", 0]


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_every_captioned_box_gets_one_of_its_captions(fixed_shapes):
    dataset = build_batches(5, fixed_shapes=fixed_shapes)
    batch, keys, visited = dataset[0], list(dataset.sentences), []
    for token_ids, batch_index, box, object_index in zip(*(field.tolist() for field in batch[-4:])):
        if any(token_ids):
            visited.append((dataset.get_scene_epochs(0)[batch_index][0].name, box))
            assert visited[-1] == keys[object_index]
            assert [token for token in token_ids if token] in dataset.sentences[visited[-1]]
    assert sorted(visited) == sorted(keys)


def test_max_captions_limits_the_caption_count():
    assert len(build_batches(5, max_captions=3)[0].words) == 3
