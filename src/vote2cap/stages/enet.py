"""The stage that converts or trains the ENet weights for multiview features."""

from vote2cap.datasets.base import DataSet
from vote2cap.digests import Files
from vote2cap.files import write_json
from vote2cap.multiview.config import EnetConfig
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.paths import get_raw_root
from vote2cap.pipeline.stage import Job, Size, Stage
from vote2cap.stages.inputs import list_frame_file_groups, read_manifest_splits

_VALIDATION_FRAME_COUNT = 50


def prepare_enet(
    job: Job, data: DataSet, enet: EnetConfig, raw_enet: str | None, multiview_frame_step: int
) -> None:
    """Convert ENet's published weights, or train it on the frames."""
    from vote2cap.multiview.enet import read_enet, save_enet
    from vote2cap.multiview.frames import FrameReader
    from vote2cap.train.enet import sample_labelled_frames, train_enet

    if raw_enet:
        return save_enet(read_enet(get_raw_root() / raw_enet), job.out / "enet.safetensors")

    def read_scene(name: str) -> tuple:
        return data.read(name), FrameReader.from_source(data.frames(), name)

    splits = read_manifest_splits(job)
    train_frames = sample_labelled_frames(splits["train"], read_scene, enet.frames, enet.seed)
    val_frames = sample_labelled_frames(splits["val"], read_scene, _VALIDATION_FRAME_COUNT, 0)
    network, history = train_enet(train_frames, val_frames, enet, job.work, job.compute)
    save_enet(network, job.out / "enet.safetensors")
    write_json(job.out / "scores.json", {"pixel accuracy": history.best_score})


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    if params.raw.enet:
        return {"weights": Files([get_raw_root() / params.raw.enet])}
    return list_frame_file_groups(params.data)


ENET = Stage(
    "enet",
    prepare_enet,
    "data/enet",
    version=1,
    makes=("enet.safetensors",),
    needs=("scenes", "frames"),
    settings=("data", "enet", "raw.enet", "multiview.frame_step"),
    reads=_list_input_files,
    when=lambda params: params.uses_frames,
    trains=True,
    size=Size(8, 16, 8, gpu=True),
)
