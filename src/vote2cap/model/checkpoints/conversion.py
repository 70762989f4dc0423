"""Conversion of upstream checkpoints (github.com/ch3cook-fdu/Vote2Cap-DETR)."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from torch import Tensor

from vote2cap.data.config import FEATURE_WIDTHS, Feature, InputConfig
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.storage import load_weights
from vote2cap.model.config import CaptionerConfig, DetectorConfig, ModelConfig
from vote2cap.model.network import Vote2Cap
from vote2cap.text.vocabulary import Vocabulary
from vote2cap.utils.torch_files import read_torch_file

log = logging.getLogger(__name__)

_FEATURE_FLAGS: dict[Feature, str] = {
    "colour": "use_color",
    "normal": "use_normal",
    "multiview": "use_multiview",
    "height": "use_height",
}
_PUBLISHED_MULTIVIEW: tuple[Feature, ...] = ("normal", "multiview", "height")
_VOCABULARY_BY_SIZE = {3433: "ScanRefer_vocabulary.json", 2937: "nr3d_vocabulary.json"}
_FIRST_LAYER = "detector.tokenizer.mlp_module.layer0.conv.weight"
_WORD_EMBEDDING = "captioner.transformer.transformer.wte.weight"
_POSITIONS = "captioner.language.positions"
# Angle heads, loss weights, GPT-2's masks and its tied output layer affect no prediction.
_UNUSED_KEYS = re.compile(
    r"angle_\w+_head|\.criterion\.|lm_head|\.(attn|crossattention)\.(masked_)?bias"
)

# Maps upstream keys to this package's, as (pattern, replacement), applied in order.
_RENAMES = [
    (r"detector\.tokenizer", "detector.encoder.tokeniser"),
    (r"interim_downsampling", "downsample"),
    (r"vote_query_generator\.set_abstraction", "queries.gather"),
    (r"mlp_module\.layer(\d)\.conv", r"linears.\1"),
    (r"mlp_module\.layer(\d)\.bn\.bn", r"norms.\1"),
    (r"(encoder\.layers\.\d)\.self_attn", r"\1.attention"),
    (r"(encoder\.layers\.\d)\.norm1", r"\1.norm"),
    (r"(encoder\.layers\.\d)\.norm2", r"\1.feed_forward.0"),
    (r"\.(self_attn|attn)\.", ".self_attention."),
    (r"\.(multihead_attn|crossattention)\.", ".cross_attention."),
    (r"\.(norm1|ln_1)\.", ".self_norm."),
    (r"\.(norm2|ln_cross_attn)\.", ".cross_norm."),
    (r"\.(norm3|ln_2)\.", ".feed_forward.0."),
    (r"\.(linear1|mlp\.c_fc)\.", ".feed_forward.1."),
    (r"\.linear2\.", ".feed_forward.4."),
    (r"\.mlp\.c_proj\.", ".feed_forward.3."),
    (r"\.(out_proj|c_proj)\.", ".out."),
    (r"\.q_attn\.", ".query."),
    (r"vote_query_generator\.FFN_vote", "queries.vote"),
    (r"encoder_to_decoder_projection\.layers", "memory"),
    (r"pos_embedding\.gauss_B", "decoder.fourier.frequencies"),
    (r"query_projection\.layers", "decoder.position"),
    (r"revoting_module\.layer-", "decoder.refiners."),
    (r"interim_proj", "decoder.links"),
    (r"mlp_heads\.sem_cls_head\.layers", "heads.label"),
    (r"mlp_heads\.center_head\.layers", "heads.centre"),
    (r"mlp_heads\.size_head\.layers", "heads.size"),
    (r"transformer\.transformer\.wte", "language.embedding"),
    (r"transformer\.transformer\.wpe\.weight", "language.positions"),
    (r"transformer\.transformer\.ln_f", "language.norm"),
    (r"transformer\.transformer\.h", "language.blocks"),
    (r"tokenB_proj|feature_projector", "query"),
    (r"context_projector", "context"),
    (r"pos_emb3d\.gauss_B", "fourier.frequencies"),
    (r"captioner\.pos_proj", "captioner.place"),
    # This package's MLPs have a dropout module after every ReLU, which shifts later indices.
    (r"queries\.vote\.6", "queries.vote.8"),
    (r"(queries\.vote|detector\.memory)\.4", r"\1.5"),
    (r"(queries\.vote|detector\.memory|captioner\.(?:query|context|place))\.3", r"\1.4"),
]


def import_checkpoint(
    path: Path, vocabulary_file: Path | None, features: Sequence[Feature] | None = None
) -> Vote2Cap:
    """Convert the checkpoint at `path` to a model in evaluation mode, with normals="authors"."""
    content = read_torch_file(path)
    weights = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict):
        raise InputError(f"{path}: not a Vote2Cap-DETR checkpoint: it contains no state dict")
    state = {str(name).removeprefix("module."): value for name, value in weights.items()}
    if not any("vote_query_generator" in name for name in state):
        raise InputError(f"{path}: not a Vote2Cap-DETR checkpoint: no vote_query_generator keys")

    has_refinement = any("revoting_module" in name for name in state)
    if features is None:
        features = _infer_features(content.get("args"), state, path)
    config = ModelConfig(
        InputConfig(features=tuple(features), normals="authors"),
        DetectorConfig(variant="vote2cap-detr++" if has_refinement else "vote2cap-detr"),
        CaptionerConfig() if _WORD_EMBEDDING in state else None,
    )
    vocabulary = None
    if config.captioner:
        vocabulary = _read_vocabulary(vocabulary_file, len(state[_WORD_EMBEDDING]), path)
    model = Vote2Cap(config, vocabulary)

    weights = dict(pair for name, value in state.items() for pair in _convert_weight(name, value))
    if model.captioner is not None and _POSITIONS in weights:
        weights[_POSITIONS] = weights[_POSITIONS][: len(model.captioner.language.positions)]
    load_weights(model, weights, f"{path}: converted keys do not match the published architecture")
    return model.eval()


def _infer_features(args: object, state: dict[str, Tensor], path: Path) -> tuple[Feature, ...]:
    """Infer the input features from the training `args`, or else from the first layer's width."""
    options = args if isinstance(args, dict) else getattr(args, "__dict__", {})
    if options.keys() >= set(_FEATURE_FLAGS.values()):
        return tuple(feature for feature, flag in _FEATURE_FLAGS.items() if options[flag])
    width = state[_FIRST_LAYER].shape[1] - 3 if _FIRST_LAYER in state else None
    subsets = (subset for count in range(5) for subset in combinations(FEATURE_WIDTHS, count))
    matches = [subset for subset in subsets if InputConfig(features=subset).feature_width == width]
    if _PUBLISHED_MULTIVIEW in matches:
        log.warning("%s has no `args`. Assuming the features normal,multiview,height of all "
                    "published multiview models; pass --features to override.", path)  # fmt: skip
        return _PUBLISHED_MULTIVIEW
    if len(matches) != 1:
        choices = " or ".join(",".join(subset) for subset in matches) or "explicitly"
        raise InputError(f"{path}: no input feature flags in `args`; pass --features {choices}")
    return matches[0]


def _read_vocabulary(path: Path | None, expected_size: int, checkpoint: Path) -> Vocabulary:
    hint = f"a vocabulary of {expected_size:,} tokens"
    if expected_size in _VOCABULARY_BY_SIZE:
        hint = f"data/{_VOCABULARY_BY_SIZE[expected_size]} in the upstream repository"
    if path is None:
        raise InputError(f"{checkpoint}: captioner weights require --vocabulary ({hint})")
    vocabulary = Vocabulary.from_file(path)
    if len(vocabulary) != expected_size:
        sizes = f"has {len(vocabulary)} tokens, but {checkpoint} expects {expected_size}"
        raise InputError(f"{path}: {sizes}; use {hint}")
    return vocabulary


def _convert_weight(name: str, value: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield the converted (key, tensor) pairs: none if unused, several for a fused projection."""
    if _UNUSED_KEYS.search(name):
        return
    if value.ndim > 2:  # a 1 x 1 convolution
        value = value.flatten(1)
    elif ".transformer.h." in name and value.ndim == 2:  # GPT-2 stores [in, out]
        value = value.T
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)

    if fused := re.fullmatch(r"(.*)\.(?:in_proj_|c_attn\.)(weight|bias)", name):
        projections = ["query", "key", "value"]
        if "cross_attention.c_attn" in name:  # GPT-2 stores this query separately, as q_attn
            projections.remove("query")
        for projection, chunk in zip(projections, value.chunk(len(projections))):
            yield f"{fused[1]}.{projection}.{fused[2]}", chunk
    else:
        yield name, value
