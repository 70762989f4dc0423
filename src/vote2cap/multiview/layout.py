"""Discovery of a scene's frame files.

ROOT/SCENE/ contains {color,depth,pose}/N.*, or N.{jpg,png,txt}, or SCENE.sens.
"""

import os
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vote2cap.digests import Files, digest_files, digest_json
from vote2cap.errors import InputError
from vote2cap.multiview import sens

_SUFFIXES = {"color": (".jpg", ".jpeg", ".png"), "depth": (".png", ".pgm"), "pose": (".txt",)}


class FrameSource(NamedTuple):
    root: Path
    step: int = 20  # the stride in a .sens file; all exported frames are used
    intrinsics: Path | None = None  # of the depth images; None for ScanNet's camera

    def get_intrinsics_path(self, scene: str) -> Path | None:
        """Return the `intrinsics` path, with any `{scene}` placeholder replaced by `scene`."""
        return self.intrinsics and Path(str(self.intrinsics).replace("{scene}", scene))

    def get_files(self, scene: str) -> Files:
        """Return the input files of the frames of `scene`, for change detection."""
        try:
            source = find_frames(self.root, scene)
            frames = list_exported_files(source) if source.is_dir() else []
        except InputError:  # raised again by the job that reads the frames
            return Files([])
        intrinsics_path = self.get_intrinsics_path(scene)
        extra_paths = [str(intrinsics_path)] if intrinsics_path else []
        layout = f"{self.root.name}, with intrinsics" if intrinsics_path else self.root.name
        if source.is_dir():
            paths = [path for frame in frames for path in frame.values()]
            return Files([*paths, *extra_paths], layout)
        digest = partial(_digest_stream, step=self.step)
        return Files(
            [str(source), *extra_paths], f"{layout}, one in {self.step} of a stream", digest
        )


def find_frames(root: Path, scene: str) -> Path:
    """Return the exported frame directory of `scene` under `root`, or else its .sens file."""
    directory, stream = root / scene, root / scene / f"{scene}.sens"
    if (directory / "color").is_dir():
        return directory
    if stream.is_file():
        return stream
    if any(directory.glob("[0-9]*.jpg")):
        return directory
    raise InputError(
        f"{directory}: no frames; expected color/, depth/ and pose/, or 00000.jpg, or {stream.name}"
    )


def list_exported_files(directory: Path) -> list[dict[str, str]]:
    """Return each frame's paths under the keys "color", "depth" and "pose"; keys may be missing."""
    frames: dict[str, dict[str, str]] = {}
    is_nested = (directory / "color").is_dir()
    for modality, suffixes in _SUFFIXES.items():
        if is_nested and not (directory / modality).is_dir():
            raise InputError(f"{directory}: the {modality}/ subdirectory is missing")
        for entry in os.scandir(directory / modality if is_nested else directory):
            stem, _, extension = entry.name.lower().rpartition(".")
            if is_nested:
                is_frame = f".{extension}" in suffixes and not stem.startswith(".")
            else:  # in a flat directory, only the extension identifies the modality
                is_frame = f".{extension}" == suffixes[0] and stem.isdecimal()
            if is_frame:
                paths = frames.setdefault(stem.lstrip("0"), {})
                if paths.setdefault(modality, entry.path) != entry.path:
                    raise InputError(f"{paths[modality]} and {entry.path}: duplicate frame number")
    if frames and not any("depth" in paths for paths in frames.values()):
        raise InputError(f"{directory}: no depth images, which multiview features require")
    return [frames[name] for name in sorted(frames, key=lambda name: (len(name), name))]


def _digest_stream(files: list[str], step: int) -> str:
    """Return a digest of every `step`-th frame of the .sens file `files[0]`, and of `files[1:]`.

    Frames are skipped because ScanNet's .sens files exceed a terabyte in total.
    """
    try:
        header, packets = sens.read_header(Path(files[0])), sens.read_packets(Path(files[0]), step)
        checksums = [(p.pose, zlib.crc32(p.colour), zlib.crc32(p.depth)) for p in packets]
    except InputError:
        return "damaged"
    return digest_json(header, checksums, digest_files(files[1:]))
