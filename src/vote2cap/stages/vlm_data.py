"""The vision-language benchmarks' questions, and the additional scene stores they need."""

from dataclasses import replace
from pathlib import Path

from vote2cap.data.annotations import read_captions
from vote2cap.datasets.base import DataSet
from vote2cap.datasets.scannetpp import ScanNetPPFiles, list_split_directories
from vote2cap.digests import Files
from vote2cap.errors import InputError
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import Job, Size, Stage
from vote2cap.scans.paths import find_splats, list_scan_files
from vote2cap.stages.inputs import list_raw_file_groups
from vote2cap.utils.progress import console, format_truncated_list
from vote2cap.vlm.config import CAPTIONING_TASKS, VlmDataConfig

_UNLIMITED_COUNT = 10**9  # selects every phrasing of the counting questions


def prepare_vlm_data(
    job: Job, data: DataSet, vlm_data: VlmDataConfig, vlm_only_evaluated: tuple[str, ...]
) -> None:
    """Collect all tasks' questions in one table, and prepare the splat and ScanNet++ scenes."""
    from vote2cap.data.scene import Scene
    from vote2cap.data.store import read_points
    from vote2cap.data.store_outputs import write_stores
    from vote2cap.vlm.benchmark.scenes import prepare_scannetpp, replace_points_with_splats
    from vote2cap.vlm.questions import Question, write_questions
    from vote2cap.vlm.tasks import build_captioning_questions, read_task

    root = data.benchmarks(job.out / "generated", vlm_data.list_annotation_files, vlm_data.splats)
    questions, scannetpp, excluded = list[Question](), dict[str, Path](), set(data.raw.exclude)
    for task, split in _list_task_splits(vlm_data, vlm_only_evaluated):
        if task in CAPTIONING_TASKS:
            if f"annotations_{task}" not in job.inputs:
                raise InputError(f"vlm.data.tasks has {task}, so datasets must have it too")
            captions = read_captions(job.inputs[f"annotations_{task}"] / "captions.parquet")
            loaded = build_captioning_questions(task, (c for c in captions if c.split == split))
        else:
            paths = [root / name for name in vlm_data.list_annotation_files(task, split)]
            if split == "train" and not paths[0].exists():
                continue  # a task without a training file is only evaluated
            count = vlm_data.counting_questions if split == "val" else _UNLIMITED_COUNT
            loaded = read_task(task, paths, count, vlm_data.seed)
            if task == "counting":
                scannetpp |= {path.name: path for path in list_split_directories(paths[0])}
        questions += (q._replace(split=split) for q in loaded if q.scene not in excluded)
        console.print(f"{task}: {len(loaded):,} {split} questions")
    write_questions(questions, job.out / "questions.parquet")

    def build_scene(name: str) -> Scene:
        if name in scannetpp:
            scene = prepare_scannetpp(scannetpp[name], vlm_data.seed)
        else:
            scene = read_points(job.inputs["scenes"] / f"{name}.zarr")
            scene = replace_points_with_splats(scene, root / vlm_data.splats, vlm_data.seed)
        return replace(scene, name=name)

    names = {question.scene for question in questions}
    missing = [n for n in names - {*scannetpp} if not (job.inputs["scenes"] / f"{n}.zarr").exists()]
    if missing:
        summary = format_truncated_list(sorted(missing))
        raise InputError(f"{summary}: has questions, but is not in the train or val split")
    names = names if vlm_data.use_splats else names & {*scannetpp}
    write_stores(job.out / "scenes", sorted(names), build_scene)


def _list_task_splits(
    config: VlmDataConfig, only_evaluated: tuple[str, ...]
) -> list[tuple[str, str]]:
    """Return the (task, split) pairs to read. Tasks in `only_evaluated` have no train split."""
    pairs = ((task, split) for task in config.tasks for split in ("train", "val"))
    return [(task, split) for task, split in pairs if split == "val" or task not in only_evaluated]


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    config, data, groups = params.vlm.data, params.data, dict[str, Files]()
    if data.generated:
        return groups
    for task, split in _list_task_splits(config, params.vlm.only_evaluated):
        if task in CAPTIONING_TASKS:
            continue
        paths = [data.root / name for name in config.list_annotation_files(task, split)]
        groups |= list_raw_file_groups(data, paths)
        if task == "counting" and (split == "val" or paths[0].exists()):
            for path in list_split_directories(paths[0]):
                groups[f"scannetpp {path.name}"] = Files(ScanNetPPFiles.from_directory(path))
    if config.use_splats:
        for name in data.names():
            splats_path = find_splats(data.root / config.splats, name)
            groups[f"splats {name}"] = Files(list_scan_files(splats_path))
    return groups


VLM_DATA = Stage(
    "vlm_data",
    prepare_vlm_data,
    "data/vlm/data",
    version=1,
    makes=("questions.parquet",),
    needs=("rooms", "scenes", "annotations_{captions}"),
    settings=("data", "vlm.data", "vlm.only_evaluated"),
    reads=_list_input_files,
    size=Size(1, 16, 8),
    extra=True,
)
