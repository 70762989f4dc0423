"""The data set of generated rooms, which the pipeline writes and reads in ScanNet's format."""

from collections.abc import Callable
from pathlib import Path

from vote2cap.data.scene import create_scene_rng
from vote2cap.datasets.base import Scans
from vote2cap.datasets.config import DataConfig, RawConfig
from vote2cap.datasets.scannet.dataset import ScanNet
from vote2cap.datasets.scannet.meshes import MeshScans
from vote2cap.datasets.scannet.raw import LabelMap
from vote2cap.digests import Files
from vote2cap.errors import InputError, MissingFileError
from vote2cap.files import remove_path
from vote2cap.multiview.layout import FrameSource

ROOMS_DIRECTORY, FRAMES_DIRECTORY = "data/generated", "data/frames"
DEBIAN_FURNITURE_DIRECTORY = Path("/usr/share/sweethome3d/furniture")
_TEST_ROOM_COUNT = 4


def is_furniture_library(file: Path) -> bool:
    return file.suffix.lower() == ".sh3f"


def find_furniture_libraries(directory: Path) -> list[Path]:
    """Return the sorted .sh3f files in `directory`, or raise MissingFileError if it has none."""
    if libraries := sorted(filter(is_furniture_library, directory.glob("*"))):
        return libraries
    raise MissingFileError(
        f"{directory}: no furniture libraries (*.sh3f) found. On Debian or Ubuntu, `apt install "
        f"sweethome3d-furniture` installs them in {DEBIAN_FURNITURE_DIRECTORY}"
    )


class GeneratedRooms(ScanNet):
    name = "generated rooms"
    generated = True

    def __init__(self, config: DataConfig, root: Path) -> None:
        super().__init__(config, Path(ROOMS_DIRECTORY))
        allowed = {key: getattr(self.raw, key) for key in ("exclude", "enet", "allow_overlap")}
        if self.raw != RawConfig(frames=self.raw.frames and "scans", **allowed):
            raise InputError(
                "source=generated does not support custom paths under raw; set source to scannet"
            )

    def listed(self) -> dict[str, list[str]]:
        return self.config.rooms.get_split_scenes()

    def frames(self) -> FrameSource:
        return FrameSource(Path(FRAMES_DIRECTORY), step=1)

    def published(self, validated: object) -> bool:
        return False

    def test_files(self, with_frames: bool) -> dict[str, Files]:
        return {}

    def benchmarks(
        self, scratch: Path, files: Callable[[str, str], list[str]], splats: str
    ) -> Path:
        """Write the vision-language benchmark files under `scratch`, and return that directory."""
        from vote2cap.synthetic.simple.benchmark_files import write_benchmarks

        self._require_simple_rooms("vision-language questions")

        def get_paths(task: str, split: str) -> list[Path]:
            return [scratch / file for file in files(task, split)]

        labels = LabelMap.from_file(self.root / self.raw.labels)
        write_benchmarks(self.config.rooms, self.root, labels, get_paths, scratch / splats)
        return scratch

    def test_split(self, scratch: Path) -> tuple[Scans, FrameSource, list[str]]:
        """Generate test scans under `scratch`, and return the scans, frames and scene names."""
        from vote2cap.synthetic.simple.floor_plan import generate_room
        from vote2cap.synthetic.simple.raw_files import write_scan
        from vote2cap.synthetic.simple.rendering import write_sens

        self._require_simple_rooms("a test split")
        directory = scratch / "scans_test"
        remove_path(directory)
        scans = MeshScans(directory, self.root / self.raw.labels)
        names = [f"scene{100_000 + index}_00" for index in range(_TEST_ROOM_COUNT)]
        frame_count = self.config.multiview.generated_frames
        for name in names:
            rng = create_scene_rng("room", self.config.rooms.seed, name)
            write_scan(generate_room(rng), directory / name, rng)
            write_sens(directory / name / f"{name}.sens", scans.read(name), frame_count, rng)
        return scans, FrameSource(directory, step=1), names

    def _require_simple_rooms(self, feature: str) -> None:
        if self.config.rooms.furnished:
            raise InputError(f"generating {feature} requires rooms.furnished=false, not true")
