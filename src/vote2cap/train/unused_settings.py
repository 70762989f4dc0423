"""Validation that rejects non-default params.yaml values that another setting makes ineffective.

docs/parameters.md lists these rules, and the combinations that are exempt because presets or their
ablations use them.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import reduce
from typing import Any, NamedTuple

_STAGES = ("pretrain", "mle", "scst")


class _Rule(NamedTuple):
    applies: Callable[[Any], object]  # takes the Params
    cause: str  # a format string over the Params, named `p`
    keys: str  # dotted keys, separated by spaces
    # `init --from` copies these keys from a stored model, so they are accepted with `start`.
    inherited: bool = False


_RULES = (
    _Rule(
        lambda p: p.captioner.objects,
        "with captioner.objects",
        "mle.added_loss mle.caption_weight mle.colour_weight mle.matches_per_box "
        "mle.pretrained_learning_rate mle.set_to_set mle.augment.crop_min_points "
        "scst.set_to_set scst.augment.crop_min_points",
    ),
    _Rule(
        lambda p: p.captioner.objects,
        "with captioner.objects",
        "captioner.queries captioner.position_token captioner.context_positions",
        inherited=True,
    ),
    _Rule(
        lambda p: p.captioner.objects and not p.start,
        "with captioner.objects and no start",
        "mle.from_scratch",
    ),
    _Rule(
        lambda p: p.detector.voxels and p.has_pretrain_stage,
        "with detector.voxels",
        "detector.variant detector.tokens detector.token_widths detector.memory detector.queries "
        "detector.attention_radii detector.encoder_feed_forward detector.decoder_feed_forward "
        "detector.refining_layers detector.dropout detector.head_dropout detector.query_start "
        "pretrain.added_loss pretrain.colour_weight pretrain.matches_per_box evaluation.each_layer",
    ),
    _Rule(
        lambda p: not (p.has_pretrain_stage or p.evaluation.model),
        "with pretrain.epochs=0, which leaves out the detector",
        "evaluation.each_layer evaluation.suppress",
    ),
    _Rule(
        lambda p: p.captioner.context == "none" and not p.captioner.code,
        "with captioner.context=none",
        "captioner.context_positions",
        inherited=True,
    ),
    _Rule(
        lambda p: "normal" not in p.input.features,
        "without normal in input.features",
        "input.normals",
        inherited=True,
    ),
    _Rule(
        lambda p: "colour" not in p.input.features,
        "without colour in input.features",
        "input.colour_dropout",
        inherited=True,
    ),
    _Rule(lambda p: p.scst.samples, "with scst.samples={p.scst.samples}", "scst.beams"),
    _Rule(lambda p: True, "in pretrain, which has no captions", "pretrain.augment.exchange_sides"),
)


def check_unused_settings(params: Any) -> None:
    """Raise ValueError naming each non-default value of `params` that cannot take effect."""
    enabled_sections, problems = _get_enabled_sections(params), []
    for rule in _select_rules(params):
        assignments = [
            assignment
            for key in rule.keys.split()
            if key.partition(".")[0] in enabled_sections
            and (assignment := _format_if_not_default(params, key))
        ]
        if assignments:
            verb = "has" if len(assignments) == 1 else "have"
            cause = rule.cause.format(p=params)
            problems.append(f"{', '.join(assignments)} {verb} no effect {cause}")
    if problems:
        raise ValueError(f"{'; '.join(problems)}. Remove each such key, or set it to its default")


def list_unused_keys(params: Any) -> list[str]:
    """Return the dotted keys whose values cannot take effect under `params`."""
    return [key for rule in _select_rules(params) for key in rule.keys.split()]


def _select_rules(params: Any) -> list[_Rule]:
    rules = (*_RULES, *_generate_section_rules(params))
    return [r for r in rules if r.applies(params) and not (r.inherited and params.start)]


def _generate_section_rules(params: Any) -> Iterator[_Rule]:
    """Yield the rules for each training stage and validation decoder in `params`."""
    for name in _STAGES:
        stage = getattr(params, name)
        if stage.augment.crop_min_points > params.scenes.max_points:
            cause = "with scenes.max_points={p.scenes.max_points}"
            yield _Rule(lambda p: True, cause, f"{name}.augment.crop_min_points")
        if stage.learning_rate == stage.final_learning_rate:
            cause = f"with {name}.final_learning_rate equal to {name}.learning_rate"
            yield _Rule(lambda p: True, cause, f"{name}.warm_up_epochs")
    for index, decoder in enumerate(params.validation.decoders):
        if decoder.samples:
            key = f"validation.decoders.{index}"
            yield _Rule(lambda p: True, f"with {key}.samples={decoder.samples}", f"{key}.beams")


def _get_enabled_sections(params: Any) -> set[str]:
    """Return the names of the `params` sections that the enabled stages read."""
    sections = {"evaluation"}
    if params.has_pretrain_stage:
        sections |= {"input", "detector"}
        if params.pretrain.epochs:
            sections.add("pretrain")
    if params.datasets and not params.evaluation.model:
        sections |= {"captioner", "validation", *params.captioning_stages}
    return sections


def _format_if_not_default(params: Any, key: str) -> str | None:
    """Return "key=value", or None if `key` has its dataclass default."""
    *parents, name = key.split(".")
    section = reduce(_get_child, parents, params)
    value = getattr(section, name)
    if value == getattr(type(section), name):
        return None
    return f"{key}={json.dumps(getattr(value, 'use', value), default=asdict)}".replace('"', "")


def _get_child(section: Any, name: str) -> Any:
    return section[int(name)] if name.isdigit() else getattr(section, name)
