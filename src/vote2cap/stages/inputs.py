"""Inputs shared by several stages: raw files, pretrained models and the data stages' outputs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from vote2cap.data.annotations import References, build_references, read_captions
from vote2cap.data.config import FEATURE_WIDTHS
from vote2cap.data.scene import Objects, Scene
from vote2cap.datasets.base import DataSet, find_split_overlap
from vote2cap.digests import Files, list_files_recursively
from vote2cap.errors import InputError
from vote2cap.files import read_json
from vote2cap.model.checkpoints.pretrained import is_release, resolve_model_directory
from vote2cap.pipeline.paths import get_project_root
from vote2cap.pipeline.stage import Job
from vote2cap.utils.progress import track_progress

if TYPE_CHECKING:
    from vote2cap.model.network import Vote2Cap


def list_raw_file_groups(data: DataSet, paths: Iterable[Path]) -> dict[str, Files]:
    """Return one group per path, or none for generated data, whose stage is an input instead."""
    if data.generated:
        return {}
    return {
        f"{index} {path.relative_to(data.root)}": Files([path])
        for index, path in enumerate(dict.fromkeys(paths))
    }


def list_frame_file_groups(data: DataSet) -> dict[str, Files]:
    """Return each scene's frame files, keyed by its store name; none for generated data."""
    names = [] if data.generated else data.names()
    return {f"{name}.zarr": data.frames().get_files(name) for name in names}


def list_model_files(model: str | None) -> dict[str, Files]:
    """Return the file groups of the directory `model`; none for a release, which is immutable."""
    if not model or is_release(model, get_project_root()):
        return {}
    directory = get_project_root() / model
    names = ["model.safetensors", "config.json", "vocabulary.json", "code"]
    if (directory / "ngrams.safetensors").exists():  # absent from legacy models
        names.append("ngrams.safetensors")
    return {name: Files(list_files_recursively(directory / name)) for name in names}


def list_hub_model_files(model: str) -> dict[str, Files]:
    """Return the files of `model` if it is a local directory; a Hugging Face id has no files."""
    files = list_files_recursively(model) if Path(model).is_dir() else []
    return {"language model": Files(files, kind=f"{len(files)} files")}


def load_stage_model(job: Job, stage: str, model_name: str | None, trust_code: bool) -> "Vote2Cap":
    """Load the model `model_name`, or else the output of `stage`, onto the job's device."""
    from vote2cap.model.checkpoints.storage import read_model
    from vote2cap.train.evaluation import set_up_device

    if model_name:
        model = read_model(resolve_named_model(model_name), trust_code)
    elif stage in job.inputs:
        model = read_model(job.inputs[stage], job.own_code is not None)
    else:
        raise InputError(f"{job.name} requires the model of {stage}, which params.yaml disables")
    return model.to(set_up_device(job.compute))


def resolve_named_model(model: str) -> Path:
    """Return the directory of `model`, a release name or a path relative to the project root."""
    return resolve_model_directory(model, get_project_root())


def read_manifest_splits(job: Job) -> dict[str, list[str]]:
    """Return each split's scene names, from the manifest of the `scenes` stage."""
    return read_json(job.inputs["scenes"] / "manifest.json")["splits"]


def read_data_name(job: Job) -> str:
    """Return the data set's name for labelling scores, with a note if its splits overlap."""
    name = read_json(job.inputs["scenes"] / "origin.json")["name"]
    overlap_count = len(find_split_overlap(read_manifest_splits(job)))
    if not overlap_count:
        return name
    subject = "scenes were" if overlap_count > 1 else "scene was"
    return f"{name} ({overlap_count} validation {subject} trained on)"


def objects_of(job: Job, split: str) -> dict[str, Objects]:
    """Return the ground-truth objects of each scene in `split`."""
    from vote2cap.data.store import read_objects

    names = read_manifest_splits(job)[split]
    return {name: read_objects(job.inputs["scenes"] / f"{name}.zarr") for name in names}


def read_split_references(job: Job, caption_set: str, split: str) -> References:
    captions = read_captions(job.inputs[f"annotations_{caption_set}"] / "captions.parquet")
    return build_references((c for c in captions if c.split == split), objects_of(job, split))


def list_captioning_stages(directory: Path) -> list[str]:
    """Return the captioning stages that have a predictions file in `directory`."""
    return [name for name in ("mle", "scst", "imported") if (directory / f"{name}.json").exists()]


def find_detection_stage(directory: Path) -> str:
    """Return the stem of the detections file in `directory`."""
    names = "imported", "pretrain", "proposals"
    return next(name for name in names if (directory / f"{name}.json").exists())


def read_split_scenes(job: Job, split: str) -> tuple[list[Scene], References]:
    """Return the scenes of `split` and their references; for a caption set, only annotated scenes.

    The scenes are read eagerly, so that data loader workers never access zarr.
    """
    from vote2cap.data.store import read_points

    references = read_split_references(job, job.captions, split) if job.captions else {}
    names = sorted({scene for scene, _ in references} or read_manifest_splits(job)[split])
    paths = [job.inputs["scenes"] / f"{name}.zarr" for name in names]
    stores = track_progress(paths, f"Reading {split} scenes")
    if "multiview" not in job.inputs:
        return list(map(read_points, stores)), references
    return _read_scenes_with_memmap(stores, job.work), references


def _read_scenes_with_memmap(stores: Iterable[Path], directory: Path) -> list[Scene]:
    """Read scenes, mapping their multiview features (15 GB for ScanNet) from a temporary file."""
    from vote2cap.data.store import read_scene

    scenes, feature_dim = [], FEATURE_WIDTHS["multiview"]
    with TemporaryFile(dir=directory) as file:
        for store in stores:
            scene = read_scene(store)
            if scene.multiview is None:
                raise InputError(f"{store}: no multiview features match this store's points")
            file.write(scene.multiview.data)
            scenes.append(replace(scene, multiview=None))
        file.flush()
        features = np.asarray(np.memmap(file, np.float16, "r")).reshape(-1, feature_dim)
    chunks = np.split(features, np.cumsum([len(scene.xyz) for scene in scenes]))
    return [replace(scene, multiview=chunk) for scene, chunk in zip(scenes, chunks)]
