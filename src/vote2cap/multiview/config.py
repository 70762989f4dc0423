"""Configuration of multiview feature extraction and ENet training."""

from dataclasses import dataclass

from vote2cap.utils.config import Settings, bounded_field


@dataclass(frozen=True)
class MultiviewConfig(Settings):
    frame_step: int = bounded_field(20, ge=1)  # .sens stride; all exported frames are used
    generated_frames: int = bounded_field(6, ge=1)  # rendered per generated room


@dataclass(frozen=True)
class EnetConfig(Settings):
    """ENet training settings, used when no pretrained weights are provided."""

    frames: int = bounded_field(10_000, ge=1)  # maximum; each takes 0.25 MB of memory
    steps: int = bounded_field(50_000, ge=1)
    batch_size: int = bounded_field(16, ge=1)
    learning_rate: float = bounded_field(2e-3, gt=0)
    seed: int = bounded_field(0, ge=0)
