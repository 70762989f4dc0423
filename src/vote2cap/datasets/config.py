"""Settings for the paths and the contents of a data set."""

from dataclasses import dataclass

from vote2cap.data.config import ScenesConfig
from vote2cap.multiview.config import MultiviewConfig
from vote2cap.utils.config import Settings, bounded_field, check_relative_paths


@dataclass(frozen=True)
class RoomsConfig(Settings):
    """Settings of the generated rooms."""

    ADDED = ("furnished", "captioned")

    train: int = bounded_field(240, ge=1, le=50_000)
    val: int = bounded_field(48, ge=1, le=50_000)
    seed: int = bounded_field(0, ge=0)
    furnished: bool = False  # realistic scans, with furniture models from the raw data directory
    captioned: int = bounded_field(0, ge=0)  # furnished training rooms with captions; 0 means all

    def get_split_scenes(self) -> dict[str, list[str]]:
        """Return the scene names of each split.

        A room is seeded by its name, so neither split depends on the size of the other.
        """
        return {
            "train": [f"scene{index:04d}_00" for index in range(self.train)],
            "val": [f"scene{50_000 + index}_00" for index in range(self.val)],
        }


@dataclass(frozen=True)
class RawConfig(Settings):
    """Paths relative to the raw data directory. The generated rooms use these defaults."""

    scans: str = "scans"
    boxes: str | None = None  # the directory of SCENE_aligned_bbox.npy, if it is not `scans`
    labels: str = "scannetv2-labels.combined.tsv"
    train_scenes: str = "scannetv2_train.txt"
    val_scenes: str = "scannetv2_val.txt"
    scanrefer_train: str = "ScanRefer_filtered_train.json"
    scanrefer_val: str = "ScanRefer_filtered_val.json"
    nr3d: str = "nr3d.csv"
    frames: str | None = "scans"
    intrinsics: str | None = None
    enet: str | None = None
    features: str | None = None  # enet_feats_maxpool.hdf5, instead of frames and ENet
    test_scans: str = "scans_test"
    test_scenes: str = "scannetv2_test.txt"
    exclude: tuple[str, ...] = ()
    allow_overlap: bool = False  # of training and validation scenes

    def __post_init__(self) -> None:
        check_relative_paths(self)


@dataclass(frozen=True)
class DataConfig(Settings):
    """The sections of params.yaml that define a data set."""

    source: str = ""
    raw: RawConfig = RawConfig()
    scenes: ScenesConfig = ScenesConfig()
    rooms: RoomsConfig = RoomsConfig()
    multiview: MultiviewConfig = MultiviewConfig()
