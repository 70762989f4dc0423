"""Project validation, run by `vote2cap doctor` and before each pipeline run."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from vote2cap.data.scene import Objects
from vote2cap.datasets.base import find_label_changes, find_split_overlap, format_label_changes
from vote2cap.errors import InputError, MissingFileError
from vote2cap.model.checkpoints.metadata import read_config
from vote2cap.multiview import sens
from vote2cap.multiview.camera import read_intrinsics
from vote2cap.multiview.layout import find_frames, list_exported_files
from vote2cap.pipeline.dvc_commands import CHECKED
from vote2cap.pipeline.dvc_file import check_project
from vote2cap.pipeline.freshness import get_stale_reason
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.paths import RAW_DATA_HINT, get_raw_root
from vote2cap.pipeline.plan import Plan
from vote2cap.stages.inputs import resolve_named_model
from vote2cap.stages.predictions import check_proposals
from vote2cap.utils.plugins import find_plugin_specs
from vote2cap.utils.progress import format_truncated_list, track_progress
from vote2cap.utils.source_files import check_source

log = logging.getLogger(__name__)

_GB = 2**30
_BYTES_PER_POINT, _MULTIVIEW_BYTES_PER_POINT = 40, 200
_GENERATED_POINTS, _MAX_CPU_POINTS = 12_000, 20_000


class CheckResult(NamedTuple):
    level: Literal["ok", "warning", "error"]
    topic: str
    message: str


def run_checks(plan: Plan, thorough: bool) -> Iterator[CheckResult]:
    """Yield each check's results. If `thorough`, also test every scene, ENet and the device."""
    checks: dict[str, Callable[[Plan], Iterator[CheckResult]]] = {
        "project": _check_project,
        "data": lambda plan: _check_data(plan, thorough),
        "model": _check_model,
        "Java": _check_java,
        "disk": _check_disk,
        "remotes": _check_remotes,
    }
    if thorough:
        checks |= {"ENet": _check_enet, "device": _check_device}
    for topic, check in checks.items():
        try:
            yield from check(plan)
        except InputError as error:
            yield CheckResult("error", topic, str(error))


def check_before_running(plan: Plan) -> None:
    if os.environ.get(CHECKED):  # by DVC's first stage
        return
    results = list(run_checks(plan, thorough=False))
    for level, topic, message in results:
        if level == "warning":
            log.warning("%s: %s", topic, message)
    if errors := [f"{topic}: {message}" for level, topic, message in results if level == "error"]:
        raise InputError("\n".join(errors))


def _check_project(plan: Plan) -> Iterator[CheckResult]:
    check_project(plan)
    for name in plan.list_enabled(extras=False):
        for code in find_plugin_specs(plan.get_settings(name)):
            check_source(code.file)
    if Path("data").is_symlink() and shutil.which("git"):
        tracked = subprocess.run(["git", "ls-files", "data"], capture_output=True).stdout.split()
        hint = "run `git rm -r --cached data`"
        if b"data" in tracked:
            yield CheckResult(
                "error", "project", f"git tracks the symlink data/ and its target path; {hint}"
            )
        elif tracked:
            message = (
                f"git tracks files under the symlink data/, which a checkout would replace; {hint}"
            )
            yield CheckResult("warning", "project", message)


def _check_data(plan: Plan, thorough: bool) -> Iterator[CheckResult]:
    data, raw_root = plan.params.data, get_raw_root().resolve()
    try:
        splits = data.splits
    except MissingFileError as error:
        if not plan.read_output_stamp("scenes"):
            raise InputError(f"{error}. {RAW_DATA_HINT}") from None
        message = f"no raw data in {raw_root}; only what is already prepared can be used"
        yield CheckResult("warning", "data", message)
        return
    sizes = f"{len(splits['train']):,} training and {len(splits['val']):,} validation"
    if overlap := find_split_overlap(splits):
        yield CheckResult(
            "warning",
            "splits",
            f"in both training and validation: {format_truncated_list(overlap)}",
        )
    if data.generated:
        libraries = list(plan.digest_raw_files("rooms")[0])
        source = (
            f"with {format_truncated_list(libraries)}"
            if libraries
            else "and VOTE2CAP_DATA is not read"
        )
        yield CheckResult("ok", "data", f"{sizes} rooms are generated, {source}")
        return
    yield CheckResult("ok", "data", f"{data.name}: {sizes} scenes are listed in {raw_root}")
    for note in data.remarks():
        yield CheckResult("warning", "data", note)
    yield from _check_proposals_and_points(plan.params, splits)

    objects: dict[str, Objects] = {}
    if thorough:
        yield from _check_each_scene(plan, "scenes", lambda n: objects.update({n: data.outline(n)}))
        if len(objects) == len(data.names()):
            refined = list(map(data.refine_classes, objects.values()))
            names, changes = (
                refined[0].class_names,
                format_label_changes(find_label_changes(refined)),
            )
            yield CheckResult(
                "ok",
                "classes",
                f"{len(names)}: {format_truncated_list(names, 30)}. {changes}".strip(),
            )
        if plan.params.uses_frames:
            yield from _check_each_scene(plan, "frames", lambda name: _check_frames(plan, name))
    elif missing := sorted(plan.digest_raw_files("scenes")[1]):
        yield CheckResult(
            "warning",
            "scenes",
            f"raw files are missing, so these stores are kept: {format_truncated_list(missing)}",
        )
    for name in plan.params.datasets:
        if thorough or get_stale_reason(plan, f"annotations_{name}"):
            yield from _check_captions(plan, name, objects)


def _check_proposals_and_points(
    params: Params, splits: dict[str, list[str]]
) -> Iterator[CheckResult]:
    """Check that the configured captioner supports the scenes without points or with proposals."""
    if params.evaluation.model:
        return
    without_points, with_proposals = (
        params.data.scenes_without_points(),
        params.data.scenes_with_proposals(),
    )
    if not params.uses_proposals:
        hint = "only the object captioner (`vote2cap init --preset objects`) reads"
        if without_points := without_points & {*splits["train"], *splits["val"]}:
            names = format_truncated_list(sorted(without_points))
            raise InputError(f"no point cloud file for {names}; {hint} such scenes")
        if with_proposals:
            yield CheckResult("warning", "data", f"proposals are not used, as {hint} them")
        return
    undetected = [
        s
        for s in splits["val"]
        if s not in with_proposals and (s in without_points or not params.pretrain.epochs)
    ]
    check_proposals(undetected)


def _check_each_scene(
    plan: Plan, topic: str, check: Callable[[str], None]
) -> Iterator[CheckResult]:
    scenes, problems = plan.params.data.names(), []
    stores = plan.get_directory("scenes" if topic == "scenes" else "multiview")
    for name in track_progress(scenes, f"Checking the {topic}"):
        try:
            check(name)
        except InputError as error:
            # A lab may delete raw files once they are prepared.
            prepared = (stores / f"{name}.zarr").exists()
            harmless = prepared and (topic == "frames" or isinstance(error, MissingFileError))
            problems.append((name, f"\n{error}", harmless))
    if not problems:
        yield CheckResult("ok", topic, f"all {len(scenes):,} are readable")
        return
    names, causes, are_harmless = zip(*problems)
    alternative = ", or remove multiview from input.features" if topic == "frames" else ""
    yield CheckResult(
        "warning" if all(are_harmless) else "error",
        topic,
        f"{len(names)} of {len(scenes):,} are missing or corrupted "
        f"({format_truncated_list(names)}). Fix them, or list them under raw.exclude"
        f"{alternative}.{''.join(causes[:5])}",
    )


def _check_frames(plan: Plan, scene: str) -> None:
    frames = plan.params.data.frames()
    source = find_frames(frames.root, scene)
    if not (
        list_exported_files(source) if source.is_dir() else sens.read_header(source).frame_count
    ):
        raise InputError(f"{source}: contains no frames")
    if intrinsics := frames.get_intrinsics_path(scene):
        read_intrinsics(intrinsics)


def _check_captions(plan: Plan, name: str, objects: dict[str, Objects]) -> Iterator[CheckResult]:
    try:
        captions = plan.params.data.load_split_captions(name)
    except InputError as error:
        yield CheckResult("error", name, str(error))
        return
    for split, effect in (("train", "are skipped"), ("val", "count as misses")):
        keys = [(c.scene, c.object_id) for c in captions if c.split == split]
        candidates = ((scene, i) for scene, i in sorted(set(keys)) if scene in objects)
        if boxless := [
            f"{s} object {i}" for s, i in candidates if objects[s].get_box_index(i) is None
        ]:
            yield CheckResult(
                "warning",
                name,
                f"{split} captions without a box {effect}: {format_truncated_list(boxless)}",
            )
        else:
            yield CheckResult("ok", name, f"{len(keys):,} {split} captions")


def _check_java(plan: Plan) -> Iterator[CheckResult]:
    java = shutil.which("java")
    if java and subprocess.run([java, "-version"], capture_output=True).returncode == 0:
        yield CheckResult("ok", "Java", "runs, so METEOR can be computed")
    else:
        hint = "on Debian or Ubuntu, `apt install default-jre-headless`"
        yield CheckResult(
            "warning", "Java", f"does not run, so METEOR will not be computed; {hint}"
        )


def _check_disk(plan: Plan) -> Iterator[CheckResult]:
    params = plan.params
    try:
        scenes = params.data.names()
    except InputError:  # the check of the data says why
        scenes = []
    simple = params.data.generated and not params.rooms.furnished
    points = _GENERATED_POINTS if simple else params.scenes.max_points
    sizes = {
        "scenes": _BYTES_PER_POINT,
        "multiview": _MULTIVIEW_BYTES_PER_POINT * params.uses_multiview,
    }
    missing = {
        stage: sum(not (plan.get_directory(stage) / f"{name}.zarr").exists() for name in scenes)
        for stage in sizes
    }
    # DVC's cache holds a second copy, and training unpacks the multiview features once more.
    required = 2 * points * sum(missing[stage] * sizes[stage] for stage in sizes) + _GB // 2
    required += points * len(scenes) * 256 * params.uses_multiview
    free = shutil.disk_usage("data" if Path("data").exists() else ".").free
    message = f"{free / _GB:.1f} GB free; the run needs up to {required / _GB:.1f} GB"
    if free < required:
        message += ". Free disk space, or symlink data/ to a larger disk"
    yield CheckResult(
        "ok" if free >= required else "warning" if free >= required / 4 else "error",
        "disk",
        message,
    )


def _check_model(plan: Plan) -> Iterator[CheckResult]:
    """Validate `evaluation.model` or `start`, and download it, as cluster nodes may be offline."""
    params = plan.params
    if (name := params.evaluation.model) and get_stale_reason(plan, "detect"):
        if read_config(resolve_named_model(name)).input.needs_frames and not params.uses_multiview:
            raise InputError(f"evaluation.model={name} requires multiview in input.features")
        yield CheckResult("ok", "model", f"{name} is evaluated, and nothing is trained")
    elif params.start and plan.is_enabled("pretrain") and get_stale_reason(plan, "pretrain"):
        plan.digest_raw_files("pretrain")
        start = read_config(resolve_named_model(params.start))
        if start.detector and (features := start.input.features) != params.input.features:
            raise InputError(f"start={params.start} requires input.features={list(features)}")
        yield CheckResult("ok", "model", f"training starts from {params.start}")


def _check_remotes(plan: Plan) -> Iterator[CheckResult]:
    config_path = Path(".dvc/config")
    text = config_path.read_text() if config_path.exists() else ""
    if secret := re.search(
        r"^\s*(\w*(?:password|secret_access_key|token|account_key))\s*=", text, re.MULTILINE
    ):
        hint = "unset it, and set it again with `dvc remote modify --local`"
        yield CheckResult(
            "error", "remotes", f"git tracks {config_path}, which contains {secret[1]}; {hint}"
        )


def _check_enet(plan: Plan) -> Iterator[CheckResult]:
    params = plan.params
    if params.uses_multiview and params.raw.features:
        from vote2cap.datasets.scenes import convert_scan_to_scene
        from vote2cap.multiview.precomputed import read_precomputed_features

        name = params.data.names()[0]
        read_precomputed_features(
            convert_scan_to_scene(params.data.read(name), name),
            get_raw_root() / params.raw.features,
        )
        yield CheckResult("ok", "ENet", f"{params.raw.features} matches the first scene's points")
    elif params.uses_frames and params.raw.enet:
        from vote2cap.multiview.enet import read_enet

        read_enet(get_raw_root() / params.raw.enet)
        yield CheckResult("ok", "ENet", f"{params.raw.enet} loads")
    elif params.uses_frames:
        level: Literal["ok", "warning"] = "ok" if params.data.generated else "warning"
        yield CheckResult(level, "ENet", "raw.enet is not set, so ENet is trained on the frames")


def _check_device(plan: Plan) -> Iterator[CheckResult]:
    import torch

    from vote2cap.ops.points import sample_farthest_points
    from vote2cap.train.evaluation import set_up_device

    device = set_up_device(plan.params.compute)
    if device.type == "cuda":
        if torch.cuda.device_count() < plan.params.compute.processes:
            raise InputError(f"compute.processes exceeds GPU count {torch.cuda.device_count()}")
        try:
            sample_farthest_points(torch.rand(1, 8, 3, device=device), 2).cpu()
        except Exception as error:  # Triton's build can fail in any way
            raise InputError(f"Triton requires a C compiler and Python headers: {error}") from None
        gpu = torch.cuda.get_device_properties(device)
        yield CheckResult("ok", "device", f"{gpu.name}, {gpu.total_memory / _GB:.0f} GB")
    elif shutil.which("nvidia-smi") and plan.params.compute.device == "auto":
        yield CheckResult("warning", "device", "torch cannot use this GPU; install its CUDA build")
    elif plan.params.input.points > _MAX_CPU_POINTS and not plan.params.detector.voxels:
        yield CheckResult(
            "warning", "device", "the CPU, on which a step at this size takes seconds"
        )
    else:
        yield CheckResult("ok", "device", f"the CPU, with {torch.get_num_threads()} threads")
