"""A setting that a configuration cannot use is rejected by name."""

from dataclasses import asdict
from functools import cache

import pytest
from ruamel.yaml import YAML

from vote2cap import InputError
from vote2cap.pipeline.ablations import apply_changes
from vote2cap.pipeline.params import Params
from vote2cap.project.first_params import PRESETS, build_initial_params
from vote2cap.utils.config import parse_config


@cache
def load_preset(preset):
    return YAML(typ="safe").load(build_initial_params(preset, None, "", ""))


def parse_preset(preset, changes):
    return parse_config(Params, apply_changes(load_preset(preset), changes), "params.yaml")


@pytest.mark.parametrize(
    ("preset", "key", "value", "other_changes", "cause"),
    [
        ("objects", "mle.added_loss", "mine.py:loss", {}, "captioner.objects"),
        ("objects", "mle.caption_weight", 2.5, {}, "captioner.objects"),
        ("objects", "mle.pretrained_learning_rate", 0.1, {}, "captioner.objects"),
        ("objects", "scst.augment.crop_min_points", 100, {}, "captioner.objects"),
        ("objects", "captioner.queries", "linked", {}, "captioner.objects"),
        ("objects", "mle.from_scratch", "true", {}, "no start"),
        ("objects", "evaluation.suppress", "false", {"pretrain.epochs": 0}, "pretrain.epochs=0"),
        ("rooms", "detector.query_start", "seed", {}, "detector.voxels"),
        ("rooms", "pretrain.matches_per_box", 3, {}, "detector.voxels"),
        ("rooms", "evaluation.each_layer", "true", {}, "detector.voxels"),
        ("rooms", "input.normals", "authors", {}, "input.features"),
        ("paper", "input.colour_dropout", 0.5, {"input.features": ["height"]}, "input.features"),
        ("paper", "captioner.context_positions", "rank", {"captioner.context": "none"}, "context="),
        ("paper", "pretrain.augment.exchange_sides", "true", {}, "no captions"),
        ("paper", "mle.augment.crop_min_points", 60000, {}, "scenes.max_points=50000"),
        ("paper", "scst.warm_up_epochs", 2, {}, "scst.final_learning_rate"),
        ("demo", "scst.beams", 3, {}, "scst.samples=8"),
    ],
)
def test_error_names_key_value_and_cause(preset, key, value, other_changes, cause):
    with pytest.raises(InputError, match=f"{key}={value} has no effect .*{cause}"):
        parse_preset(preset, {key: value} | other_changes)


def test_a_decoder_with_samples_rejects_beams():
    with pytest.raises(InputError, match=r"validation\.decoders\.1\.beams=3 has no effect"):
        parse_preset("demo", {"validation.decoders": [{"beams": 3}, {"beams": 3, "samples": 8}]})


def test_one_error_names_every_unused_key():
    with pytest.raises(InputError, match=r"caption_weight=2\.0, mle\.set_to_set=false have.*beams"):
        parse_preset("objects", {"mle.caption_weight": 2, "mle.set_to_set": False, "scst.beams": 2})


@pytest.mark.parametrize(
    "changes",
    [
        {"mle.caption_weight": 5},
        {"scst.beams": 3, "scst.epochs": 0},
        {"mle.caption_weight": 2, "datasets": []},
        {"mle.caption_weight": 2, "evaluation.model": "builtin"},
        {"pretrain.augment.exchange_sides": True, "pretrain.epochs": 0},
    ],
)
def test_defaults_and_sections_of_disabled_stages_are_accepted(changes):
    parse_preset("objects", changes)


def test_model_settings_copied_from_a_start_are_accepted():
    parse_preset("rooms", {"start": "builtin", "input.normals": "authors"})


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_is_valid_with_its_ablations(preset):
    params = parse_preset(preset, {})
    for changes in params.ablations.list_runs().values():
        parse_config(Params, apply_changes(asdict(params), changes), "ablation")
