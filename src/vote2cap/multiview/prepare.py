"""Callbacks that compute and store multiview features during scene preparation."""

from collections.abc import Callable
from pathlib import Path

from vote2cap.data.scene import Scene
from vote2cap.data.store import MultiviewFeatures, write_multiview
from vote2cap.multiview.layout import FrameSource
from vote2cap.utils.progress import console

Projector = Callable[[Scene], MultiviewFeatures]


def create_frame_projector(source: FrameSource, weights: Path, device: str = "auto") -> Projector:
    """Load ENet from `weights`; return a function that computes a scene's features from frames."""
    # Lazy imports: precomputed features and empty shards should not pay for importing torch.
    from vote2cap.multiview.enet import read_enet
    from vote2cap.multiview.features import compute_multiview_features
    from vote2cap.multiview.frames import FrameReader
    from vote2cap.utils.devices import resolve_device, tune_process

    tune_process()
    enet = read_enet(weights).fuse_for_inference(resolve_device(device))
    return lambda scene: compute_multiview_features(
        scene, FrameReader.from_source(source, scene.name), enet
    )


def create_feature_writer(projector: Projector, output_directory: Path) -> Callable[[Scene], None]:
    """Return a function that writes a scene's features to `output_directory`/multiview."""

    def write_features(scene: Scene) -> None:
        result = projector(scene)
        write_multiview(result, scene, output_directory / "multiview" / f"{scene.name}.zarr")
        skipped = f"{result.frames_skipped} skipped: missing pose or image"
        frames = f" from {result.frames_used} frames ({skipped})" if result.frames_used else ""
        console.print(f"{scene.name}: coverage {result.coverage:.1%}{frames}")

    return write_features
