"""The inputs for which tests/parity stores the outputs of the authors' code."""

import argparse
import json
import zlib
from pathlib import Path

import numpy as np
import torch

from vote2cap.data.batches import EncodedCaption, collate
from vote2cap.data.point_sampling import MEAN_COLOUR, Sample
from vote2cap.text.vocabulary import SPECIAL_TOKENS, Vocabulary

PARITY = Path(__file__).parent / "parity"
VARIANTS = ("pp_rgb", "pp_multiview", "v1_rgb")
VOCABULARY = Vocabulary([*SPECIAL_TOKENS, *(f"w{number}" for number in range(4, 3433))])


def make_seeded_weights(directory):
    """Return (weights, args): random tensors with the released keys and shapes, seeded by key."""
    layout = json.loads((directory / "layout.json").read_text())
    weights = dict(np.load(directory / "fixed.npz"))
    for name, shape in layout["tensors"].items():
        if name not in weights:
            seed_name = name.replace("lm_head", "transformer.wte")  # the two are tied
            weights[name] = _sample_weight(seed_name, shape, layout["salt"])
    return {name: torch.tensor(values) for name, values in weights.items()}, layout["args"]


def _sample_weight(name, shape, salt):
    values = np.random.RandomState(salt ^ zlib.crc32(name.encode())).standard_normal(shape)
    if name.endswith("wte.weight"):
        values = values * 0.2
    elif len(shape) == 1:
        values = values * 0.1 + (1 if name.endswith("weight") else 0)
    elif not name.endswith("gauss_B"):
        input_shape = shape[:1] if ".transformer.h." in name else shape[1:]
        values = values / np.sqrt(np.prod(input_shape))
    return np.float32(values)


def write_checkpoint(variant, directory):
    """Write a checkpoint in the authors' format and its vocabulary, and return both paths."""
    weights, args = make_seeded_weights(PARITY / "model" / variant)
    metrics = {"CiDEr@0.5": np.float64(0)}
    content = {"model": weights, "args": argparse.Namespace(**args), "best_val_metrics": metrics}
    torch.save(content, directory / "checkpoint.pth")
    VOCABULARY.save(directory / "vocabulary.json")
    return directory / "checkpoint.pth", directory / "vocabulary.json"


def load_parity_batch(variant):
    """Return the stored batch with the input features of `variant`."""
    arrays = np.load(PARITY / "model" / "batch.npz")
    xyz, normal = arrays["xyz_512ths"] / 512, arrays["normal_127ths"] / 127
    colour = (arrays["rgb"] - MEAN_COLOUR.astype(float).round(1)) / 256
    height = xyz[..., 2:] - np.percentile(xyz[..., 2:], 0.99, 1, keepdims=True)
    features = [colour, normal]
    if "multiview" in variant:
        features = [normal, np.tanh(colour @ np.random.RandomState(0).standard_normal((3, 128)))]
    clouds = np.concatenate([xyz, *features, height], -1).astype(np.float32)
    labels = arrays["boxes"], arrays["classes"], arrays["point_box"]
    samples = list(map(Sample, clouds, *labels, np.zeros(clouds.shape[:2], int)))
    tokens = arrays["tokens"]
    captions = [EncodedCaption(s, box, tokens[s, box]) for s, box in np.argwhere(tokens[..., 0])]
    return collate(samples, captions, tokens.shape[1], (len(captions), 32))
