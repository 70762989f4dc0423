"""The stages that generate the default data set: synthetic rooms and their RGB-D frames."""

from vote2cap.data.scene import create_scene_rng
from vote2cap.datasets.base import DataSet
from vote2cap.datasets.config import RoomsConfig
from vote2cap.digests import Files
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.paths import get_raw_root
from vote2cap.pipeline.stage import Job, Stage
from vote2cap.synthetic.dataset import FRAMES_DIRECTORY, ROOMS_DIRECTORY, find_furniture_libraries
from vote2cap.utils.progress import track_progress


def generate_rooms(job: Job, rooms: RoomsConfig) -> None:
    """Generate rooms and their captions, in the raw formats of the real data sets."""
    from vote2cap.synthetic.furnished import raw_files as furnished
    from vote2cap.synthetic.simple import raw_files as simple

    if rooms.furnished:
        furnished.write_data_set(rooms, find_furniture_libraries(get_raw_root()), job.out)
    else:
        simple.write_data_set(rooms, job.out)


def _list_furniture_files(params: Params, _: str) -> dict[str, Files]:
    libraries = find_furniture_libraries(get_raw_root()) if params.rooms.furnished else []
    return {path.name: Files([path]) for path in libraries}


def render_frames(
    job: Job, data: DataSet, rooms: RoomsConfig, multiview_generated_frames: int
) -> None:
    """Render RGB-D frames of the generated rooms."""
    from vote2cap.synthetic.simple.rendering import write_sens

    names = [name for split in rooms.get_split_scenes().values() for name in split]
    for name in track_progress(names, "Rendering frames"):
        path, rng = job.out / name / f"{name}.sens", create_scene_rng("frames", rooms.seed, name)
        write_sens(path, data.read(name), multiview_generated_frames, rng)


GENERATE = Stage(
    "rooms",
    generate_rooms,
    ROOMS_DIRECTORY,
    version=1,
    makes=("scannetv2_train.txt", "scannetv2_val.txt"),
    settings=("rooms",),
    reads=_list_furniture_files,
    when=lambda params: params.data.generated,
)
RENDER = Stage(
    "frames",
    render_frames,
    FRAMES_DIRECTORY,
    version=1,
    needs=("rooms",),
    settings=("data", "rooms", "multiview.generated_frames"),
    when=lambda params: params.data.generated and params.uses_frames,
)
