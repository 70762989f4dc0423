"""Configuration of scene preparation, model input and data augmentation."""

from dataclasses import dataclass
from typing import Literal

from vote2cap.utils.config import Settings, bounded_field

MAX_POINTS = 50_000  # per prepared scene
Feature = Literal["colour", "normal", "multiview", "height"]
# Channel counts, in the order in which the features follow xyz in a point cloud.
FEATURE_WIDTHS: dict[Feature, int] = {"colour": 3, "normal": 3, "multiview": 128, "height": 1}


@dataclass(frozen=True)
class ScenesConfig(Settings):
    max_points: int = bounded_field(MAX_POINTS, ge=1)
    seed: int = bounded_field(0, ge=0)
    # A label with at least this many training objects becomes a class. 0: the data set's classes.
    min_label_count: int = bounded_field(0, ge=0)


@dataclass(frozen=True)
class InputConfig(Settings):
    ADDED = ("colour_dropout", "cell")

    points: int = bounded_field(40_000, ge=1)
    features: tuple[Feature, ...] = ("colour", "normal", "height")
    normals: Literal["aligned", "authors"] = "aligned"
    # Probability of zeroing these features in a training scene, so that they become optional.
    multiview_dropout: float = bounded_field(0.0, ge=0, lt=1)
    colour_dropout: float = bounded_field(0.0, ge=0, lt=1)
    # Voxel size in metres. If above 0, one point per voxel is sampled, for invariance to density.
    cell: float = bounded_field(0.0, ge=0)

    def __post_init__(self) -> None:
        ordered = tuple(feature for feature in FEATURE_WIDTHS if feature in self.features)
        object.__setattr__(self, "features", ordered)

    @property
    def feature_width(self) -> int:
        return sum(FEATURE_WIDTHS[feature] for feature in self.features)

    @property
    def multiview_width(self) -> int:
        return FEATURE_WIDTHS["multiview"] if "multiview" in self.features else 0

    @property
    def needs_frames(self) -> bool:
        return "multiview" in self.features and not self.multiview_dropout


@dataclass(frozen=True)
class AugmentConfig(Settings):
    ADDED = ("exchange_sides", "quarter_turns", "max_stretch")

    mirror: bool = True
    max_turn_degrees: float = bounded_field(5.0, ge=0, le=180)
    crop_min_points: int = bounded_field(0, ge=0)  # 0 disables cropping
    exchange_sides: bool = False  # swap "left" and "right" in a mirrored scene's captions
    quarter_turns: bool = False
    max_stretch: float = bounded_field(0.0, ge=0, le=0.5)  # relative scale, sampled per axis
