"""Model configuration dataclasses, with the Vote2Cap-DETR++ paper's values as defaults."""

from dataclasses import dataclass, replace
from typing import Literal

from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.data.config import InputConfig
from vote2cap.errors import InputError
from vote2cap.utils.config import Settings, bounded_field, check_integers, required_field
from vote2cap.utils.plugins import PluginSpec

Variant = Literal["vote2cap-detr", "vote2cap-detr++"]
MAX_SAMPLES = 1024


@dataclass(frozen=True)
class GroupingConfig(Settings):
    """A set abstraction's number of centres, and the parameters of its ball query."""

    centres: int = required_field(ge=1)
    radius: float = required_field(gt=0)
    neighbours: int = required_field(ge=1)


@dataclass(frozen=True)
class VoxelsConfig(Settings):
    """The voxel detector's U-Net. The voxel size doubles at each level."""

    size: float = bounded_field(0.08, ge=0.01)  # metres, at the first level
    widths: tuple[int, ...] = (32, 64, 96, 128)
    blocks: tuple[int, ...] = (1, 2, 2, 2)  # per level of the downsampling path
    blocks_up: tuple[int, ...] = (2, 1)  # upsampling path, from level 1, which predicts objects
    candidates: int = bounded_field(96, ge=1)  # the maximum number of objects per cloud
    # Test-time augmentation: passes rotated in steps of 90 degrees, every second without colour.
    views: int = bounded_field(1, ge=1, le=8)

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.blocks) == len(self.blocks_up) + 2:
            raise ValueError(
                f"len(blocks)={len(self.blocks)} must equal len(widths)={len(self.widths)}, "
                f"and len(blocks_up)={len(self.blocks_up)} must equal len(widths) - 2"
            )
        if min(self.widths) < 1 or min((*self.blocks, *self.blocks_up)) < 0:
            raise ValueError(
                f"widths={list(self.widths)} must be positive, and blocks={list(self.blocks)} "
                f"and blocks_up={list(self.blocks_up)} non-negative"
            )


@dataclass(frozen=True)
class DetectorConfig(Settings):
    ADDED = ("voxels",)

    variant: Variant = "vote2cap-detr++"
    width: int = bounded_field(256, ge=2)
    heads: int = bounded_field(4, ge=1)
    tokens: GroupingConfig = GroupingConfig(2048, 0.2, 64)
    token_widths: tuple[int, ...] = (64, 128)
    memory: GroupingConfig = GroupingConfig(1024, 0.4, 32)
    queries: GroupingConfig = GroupingConfig(256, 0.3, 16)
    attention_radii: tuple[float, ...] = (0.16, 0.64, 1.44)
    encoder_feed_forward: int = bounded_field(128, ge=1)
    decoder_layers: int = bounded_field(8, ge=1)
    decoder_feed_forward: int = bounded_field(256, ge=1)
    refining_layers: int = bounded_field(3, ge=0)
    dropout: float = bounded_field(0.1, ge=0, lt=1)
    head_dropout: float = bounded_field(0.3, ge=0, lt=1)
    # Queries start at their seed or at its vote; only `vote` gives them features.
    query_start: Literal["seed", "vote-position", "vote"] = "vote"
    encoder: PluginSpec | None = None  # replaces the default encoder
    code: PluginSpec | None = None  # replaces the whole detector
    # Selects the voxel detector. Of the fields above it uses only width, heads and decoder_layers.
    voxels: VoxelsConfig | None = None

    def __post_init__(self) -> None:
        if self.voxels and (self.encoder or self.code):
            raise ValueError("encoder and code must be null when voxels is set")
        if self.width % 2 or self.width % self.heads:
            raise ValueError(
                f"width must be even and a multiple of heads={self.heads}, got {self.width}"
            )
        centres = [self.tokens.centres, self.memory.centres, self.queries.centres]
        if centres != sorted(centres, reverse=True):
            raise ValueError(
                f"expected tokens.centres >= memory.centres >= queries.centres, got {centres}"
            )
        for name in ("attention_radii", "token_widths"):
            values = list(getattr(self, name))
            if min(values, default=0) <= 0:
                raise ValueError(f"{name} must be one or more positive values, got {values}")
        if self.is_plus_plus and not self.voxels and self.refining_layers > self.decoder_layers:
            raise ValueError(
                f"refining_layers={self.refining_layers} must not exceed "
                f"decoder_layers={self.decoder_layers}"
            )

    @property
    def is_plus_plus(self) -> bool:
        return self.variant == "vote2cap-detr++"


@dataclass(frozen=True)
class Decoding(Settings):
    """The decoding strategy: beam search, or consensus (MBR) decoding if `samples` is above 0."""

    beams: int = bounded_field(5, ge=1)  # 1 is greedy search
    samples: int = bounded_field(0, ge=0, le=MAX_SAMPLES)
    temperature: float = bounded_field(0.9, gt=0)  # of the samples
    # Above 0, the samples are only references. This many low-temperature samples are ranked
    # against them, and the sentences of the best are spliced.
    candidates: int = bounded_field(0, ge=0, le=MAX_SAMPLES)

    def __post_init__(self) -> None:
        if self.candidates and not self.samples:
            raise ValueError(f"candidates={self.candidates} requires samples > 0, got samples=0")

    @property
    def sequence_count(self) -> int:
        """The number of sequences that are generated for each object."""
        return self.samples + self.candidates or self.beams

    def apply_overrides(self, beams: int | None, samples: int | None) -> "Decoding":
        """Return this strategy with `beams` or `samples` overridden, if either is not None."""
        if beams is not None and samples is not None:
            raise InputError(f"beams={beams} and samples={samples} are mutually exclusive")
        if beams is not None:
            check_integers(beams=(beams, 1))
            return Decoding(beams)
        if samples is not None:
            check_integers(samples=(samples, 2))
            if samples > MAX_SAMPLES:
                raise InputError(f"samples must be at most {MAX_SAMPLES:,}, got {samples:,}")
        return self if samples is None else replace(self, samples=samples)

    def __str__(self) -> str:
        search = "greedy search" if self.beams == 1 else f"{self.beams} beams"
        suffix = f" on {self.candidates} candidates" if self.candidates else ""
        return f"consensus of {self.samples}{suffix}" if self.samples else search


@dataclass(frozen=True)
class ObjectsConfig(Settings):
    """The object captioner's settings, other than those of its language model."""

    ADDED = ("pointer",)

    width: int = bounded_field(192, ge=2)
    layers: int = bounded_field(1, ge=0)  # over an object and its neighbours
    sentence_layers: int = bounded_field(2, ge=1)  # over a sentence that is to be grounded
    min_word_count: int = bounded_field(5, ge=1)  # rarer words map to `unk`, never generated
    # The noise on ground-truth objects in training; 1 resembles a detector's errors.
    noise: float = bounded_field(1.0, ge=0, le=2)
    grounding_weight: float = bounded_field(0.1, gt=0)  # relative to the per-token caption loss
    captions_per_object: int = bounded_field(2, ge=1)  # in each epoch of MLE
    pointer: bool = False  # words may be copied from the labels


@dataclass(frozen=True)
class CaptionerConfig(Settings):
    ADDED = ("objects",)

    layers: int = bounded_field(2, ge=1)
    heads: int = bounded_field(4, ge=1)
    feed_forward: int = bounded_field(1024, ge=1)
    context_tokens: int = bounded_field(128, ge=1)
    max_words: int = bounded_field(32, ge=2)
    initial_std: float = bounded_field(0.02, gt=0)
    dropout: float = bounded_field(0.1, ge=0, lt=1)
    context: Literal["none", "global", "local"] = "local"
    # For these three, None selects the default of the detector's variant.
    queries: Literal["shared", "decoupled", "linked"] | None = None
    position_token: bool | None = None
    context_positions: Literal["none", "absolute", "rank"] | None = None
    code: PluginSpec | None = None  # replaces the paper's captioner
    objects: ObjectsConfig | None = None  # selects the object captioner

    def __post_init__(self) -> None:
        if self.objects and (self.objects.width % 2 or self.objects.width % self.heads):
            raise ValueError(
                f"objects.width={self.objects.width} must be even and a multiple of "
                f"heads={self.heads}"
            )
        if self.objects and (self.code or self.context != "local"):
            raise ValueError("code must be null and context must be local when objects is set")

    def resolve_defaults(self, detector: DetectorConfig) -> "CaptionerConfig":
        """Return a copy with None fields set to the defaults of `detector.variant`.

        `context_tokens` is set to the effective token count for `context`.
        """
        values: tuple = ("shared", False, "none")
        if detector.is_plus_plus:
            values = ("linked", True, "rank")
        defaults = zip(("queries", "position_token", "context_positions"), values)
        config = replace(self, **{k: v for k, v in defaults if getattr(self, k) is None})
        token_counts = {"global": detector.memory.centres, "local": self.context_tokens, "none": 0}
        return replace(config, context_tokens=token_counts[self.context])


@dataclass(frozen=True)
class ModelConfig(Settings):
    input: InputConfig = InputConfig()
    detector: DetectorConfig | None = DetectorConfig()  # None: objects must be provided
    captioner: CaptionerConfig | None = CaptionerConfig()  # None: boxes only
    classes: tuple[str, ...] = SCANNET_CLASSES
    decoding: Decoding = Decoding()  # the default, which callers can override

    @property
    def has_object_captioner(self) -> bool:
        return bool(self.captioner and self.captioner.objects)

    @property
    def paper_captioner(self) -> CaptionerConfig | None:
        return None if self.has_object_captioner else self.captioner

    def __post_init__(self) -> None:
        if not 0 < len(self.classes) == len(set(self.classes)):
            raise ValueError(f"classes must be non-empty and unique, got {list(self.classes)}")
        if self.detector and self.detector.voxels:
            if self.paper_captioner:
                raise ValueError("detector.voxels requires the object captioner, captioner.objects")
            if self.input.features != ("colour", "height"):
                raise ValueError(
                    "detector.voxels requires input.features=[colour, height], "
                    f"got [{', '.join(self.input.features)}]"
                )
        if self.has_object_captioner:
            return
        if self.detector is None:
            raise ValueError("detector=null requires the object captioner, captioner.objects")
        if self.captioner is None:
            return
        if self.detector.width % self.captioner.heads:
            raise ValueError(
                f"detector.width={self.detector.width} must be a multiple of "
                f"captioner.heads={self.captioner.heads}"
            )
        if self.captioner.context_tokens > self.detector.memory.centres:
            raise ValueError(
                f"captioner.context_tokens={self.captioner.context_tokens} must not exceed "
                f"detector.memory.centres={self.detector.memory.centres}"
            )
