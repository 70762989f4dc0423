"""A model and scenes small enough to train in a test."""

import numpy as np

from vote2cap.data.config import InputConfig
from vote2cap.data.scene import Objects, Scene, compute_boxes_by_label
from vote2cap.model.checkpoints.storage import StoredModel
from vote2cap.model.config import CaptionerConfig, DetectorConfig, GroupingConfig, ModelConfig
from vote2cap.text.vocabulary import Vocabulary

CONFIG = ModelConfig(
    InputConfig(points=256),
    DetectorConfig(
        width=32,
        heads=2,
        tokens=GroupingConfig(64, 0.4, 8),
        token_widths=(16,),
        memory=GroupingConfig(32, 0.8, 8),
        queries=GroupingConfig(16, 0.5, 4),
        attention_radii=(0.8, 1.6),
        encoder_feed_forward=16,
        decoder_layers=2,
        decoder_feed_forward=32,
        refining_layers=1,
    ),
    CaptionerConfig(layers=1, heads=2, feed_forward=32, context_tokens=4, max_words=8),
)
COLOURS = ("red", "green", "blue")
VOCABULARY = Vocabulary.from_sentences([["a", "box", "here", *COLOURS]])


def make_scene(seed, objects=3, points=600):
    """Return a scene of cubes on a floor. Object i has the colour COLOURS[i % 3]."""
    rng = np.random.default_rng(seed)
    point_box = (np.arange(points) % (objects + 1) - 1).astype(np.int32)
    centres = np.c_[rng.uniform(-2, 2, (objects + 1, 2)), np.full(objects + 1, 0.4)]
    floor = rng.uniform(-2.5, 2.5, (points, 3)) * (1, 1, 0)
    cubes = centres[point_box] + rng.uniform(-0.4, 0.4, (points, 3))
    xyz = np.where(point_box[:, None] < 0, floor, cubes).astype(np.float32)
    rgb = (255 * np.eye(3)[point_box % 3] * (point_box[:, None] >= 0)).astype(np.uint8)
    normal = rng.normal(size=(points, 3)).astype(np.float32)
    boxes = np.nan_to_num(compute_boxes_by_label(xyz, point_box, objects))
    annotations = Objects.from_nyu40(
        boxes, np.arange(objects), np.arange(objects) % 3 + 3, ("box",) * objects
    )
    indices = np.arange(points, dtype=np.int32)
    return Scene(f"s{seed}", xyz, rgb, normal, -normal, indices, point_box, np.eye(4), annotations)


def to_stored_model(model):
    """Return `model` as a StoredModel, without writing it to disk."""
    return StoredModel(model.config, model.vocabulary, model.state_dict())


def make_references(scenes):
    """Return two tokenised captions for each (scene name, object id)."""
    return {
        (scene.name, i): [["a", COLOURS[i % 3], "box"], ["a", COLOURS[i % 3], "box", "here"]]
        for scene in scenes
        for i in scene.object_ids.tolist()
    }


def make_sentences(scenes):
    """Return the token ids of `references(scenes)`."""
    return {
        key: list(map(VOCABULARY.encode, group)) for key, group in make_references(scenes).items()
    }
