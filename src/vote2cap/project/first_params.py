"""Generation of a new project's params.yaml from a preset, the data set and the `start` model."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from vote2cap.data.classes import SCANNET_CLASSES
from vote2cap.datasets.base import DataSet
from vote2cap.datasets.config import DataConfig, RawConfig, RoomsConfig
from vote2cap.datasets.dataset_json.dataset import MANIFEST_NAME
from vote2cap.datasets.sources import open_source
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.metadata import read_config, read_provenance
from vote2cap.model.checkpoints.pretrained import resolve_model_directory
from vote2cap.model.config import CaptionerConfig, DetectorConfig
from vote2cap.pipeline.params import Params
from vote2cap.project.workflow_files import get_template
from vote2cap.synthetic.dataset import is_furniture_library
from vote2cap.utils.config import parse_config

PRESETS = {"demo": "params.yaml"} | {n: f"presets/{n}.yaml" for n in ("paper", "objects", "rooms")}
_TRAININGS = ("pretrain", "mle", "scst")
_TUNING_STEPS = {"pretrain": 600, "mle": 600}  # at least
_TUNING_EPOCHS = 10  # at least
_FINE_TUNING_RATE = 6e-4  # low, so that a few scenes do not overwrite the pretrained weights
_VALIDATION_COUNT = 5
_MIN_SCENES_TO_HOLD_OUT = 100  # scenes
_FINER_CLASS_COUNT = 20
_SCAN_PATTERNS = ("*_vert.npy", "scene*/scene*_vh_clean_2.ply", "train/*/coord.npy")
_MAX_SUBDIRECTORIES = 50  # a directory with more is not searched


def build_initial_params(
    preset: str | None, data: Path | None, start: str, project_start: str
) -> str:
    """Return the text of params.yaml. `project_start` is the value written for the `start` key."""
    model = resolve_model_directory(start) if start else None
    imported = model is not None and "parameters" not in read_provenance(model)
    default = "paper" if imported and data else "demo"
    if model and (detector := read_config(model).detector) and detector.voxels:
        if preset not in (None, "objects", "rooms"):
            raise InputError(
                f"--from {start} has a voxel detector; use --preset rooms, not {preset}"
            )
        preset = "rooms"
    if preset == "rooms" and data and any(map(is_furniture_library, data.glob("*"))):
        data = None  # the rooms are generated
    preset = preset or ("objects" if _needs_object_captioner(model, data) else default)
    if preset not in PRESETS:
        raise InputError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    base = get_template() / PRESETS[default if preset == "objects" else preset]
    text, yaml = base.read_text(encoding="utf-8"), YAML()
    params = yaml.load(text[text.index("\nseed:") + 1 :])
    if preset == "objects":  # only some sections; the detector is as without it
        changes = yaml.load((get_template() / PRESETS[preset]).read_text(encoding="utf-8"))
        for section, values in changes.items():
            params[section], params.ca.items[section] = values, changes.ca.items[section]
    elif not (data or model):
        return text

    scenes = dict.fromkeys(_TRAININGS, params["rooms"]["train"])
    source = None
    if model:
        _apply_model_config(params, model, project_start)
    if data:
        source = _apply_data_config(params, data)
        scenes = _count_training_scenes(source, params["datasets"])
        if preset == "rooms":
            params["scenes"]["min_label_count"] = 0
        if preset == "rooms" and model:
            params["pretrain"]["learning_rate"] = params["mle"]["learning_rate"] = _FINE_TUNING_RATE
        if preset == "objects":
            _configure_object_detector(params, source)
    if preset == "objects" and scenes["mle"] < _MIN_SCENES_TO_HOLD_OUT:
        params["validation"]["held_out"] = 0
    if model and preset == "paper" and _can_skip_pretraining(params, model, source):
        _skip_pretraining(params, data)
    elif model or preset != "paper":
        _scale_schedules(params, scenes, tuning=model is not None)
        params.pop("ablations", None)  # they name the preset's epochs
    parse_config(Params, params, "the new params.yaml")
    yaml.width, stream = 200, io.StringIO()
    yaml.representer.add_representer(type(None), _represent_null)
    yaml.dump(params, stream)
    header = (
        f"# Made by `vote2cap init` from the preset {preset}. docs/parameters.md has every key.\n"
    )
    text = re.sub(r"\n+(?=\w+: *(#.*)?\n)", "\n\n", stream.getvalue())  # a line between sections
    return f"{header}\n{text}"


def _needs_object_captioner(model: Path | None, data: Path | None) -> bool:
    if model and read_config(model).has_object_captioner:
        return True
    if data is None or not (data / MANIFEST_NAME).exists():
        return False
    source = open_source(DataConfig(MANIFEST_NAME), data)
    return source.scenes_without_points() == set(source.names())


def _configure_object_detector(params: Any, data: DataSet) -> None:
    """Disable pretraining if proposals replace the detector, or else refine ScanNet's classes."""
    if set(data.splits["val"]) <= data.scenes_with_proposals() | data.scenes_without_points():
        params["pretrain"]["epochs"] = 0
    elif params["source"] == "scannet":
        params["scenes"]["min_label_count"] = _FINER_CLASS_COUNT


def _can_skip_pretraining(params: Any, model: Path, data: DataSet | None) -> bool:
    """Return whether `model` has no captioner, and both it and `data` use ScanNet's classes."""
    config = read_config(model)
    if config.captioner or set(config.classes) != set(SCANNET_CLASSES):
        return False
    if data is None or params["source"] == "scannet":
        return True
    data_classes = data.objects(data.names()[0]).class_names
    has_captions = bool(params["datasets"])  # without any, skipping would train nothing
    return has_captions and set(data_classes) == set(SCANNET_CLASSES)


def _skip_pretraining(params: Any, data_directory: Path | None) -> None:
    """Set pretrain.epochs to 0, and remove the ablations that change the detector or are no-ops."""
    params["pretrain"]["epochs"] = 0
    params["pretrain"].yaml_add_eol_comment("the start's detector is used as it is", "epochs")
    detector = parse_config(DetectorConfig, params["detector"], "the start")
    captioner = asdict(CaptionerConfig().resolve_defaults(detector))
    baseline = {f"captioner.{key}": value for key, value in captioner.items()}
    variants = params["ablations"]["variants"]
    for name, changes in list(variants.items()):
        if any(key.startswith("detector.") or baseline.get(key) == changes[key] for key in changes):
            del variants[name]
    raw = params["raw"]
    if data_directory and raw.get("features"):
        has_arrays = any((data_directory / raw["scans"]).glob("*_vert.npy"))
        if raw["frames"] and not has_arrays:  # the feature file fits only the arrays' points
            raw["features"] = None


def _represent_null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def _apply_model_config(params: Any, model: Path, name: str) -> None:
    params.insert(3, "start", name, comment="the model that is fine-tuned")
    sections = asdict(config := read_config(model))
    if config.has_object_captioner != bool(params["captioner"].get("objects")):
        del sections["captioner"]  # of the other family, so only its detector is used
    if config.detector is None:
        del sections["input"]
    if config.detector and config.detector.voxels:  # it ignores the paper detector's keys
        sections["detector"] = {key: sections["detector"][key] for key in params["detector"]}
    for section, values in sections.items():
        if isinstance(values, dict) and section != "decoding":
            _update_section(params[section], {k: v for k, v in values.items() if v is not None})
    # Its multiview features came from an ENet that a new project lacks.
    if params["input"].get("multiview_dropout"):
        params["raw"]["frames"] = None
    if not params["captioner"].get("objects"):
        sizes = params["captioner"]["context_tokens"], params["detector"]["memory"]["centres"]
        params["captioner"]["context_tokens"] = min(sizes)


def _update_section(section: Any, values: dict[str, Any]) -> None:
    """Merge `values` into `section` in place, preserving the preset's comments and formatting."""
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(section.get(key), dict):
            _update_section(section[key], value)
        elif isinstance(value, tuple):
            section[key][:] = list(value)
        else:
            section[key] = value


def _apply_data_config(params: Any, directory: Path) -> DataSet:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    is_custom, input = (directory / MANIFEST_NAME).exists(), params["input"]
    raw = {"frames": None} | ({} if is_custom else _find_scannet_files(directory))
    # The preset's multiview features would need an ENet to be trained.
    if "start" not in params and "multiview" in input["features"]:
        input["features"][:] = [name for name in input["features"] if name != "multiview"]
        input["multiview_dropout"] = 0
    elif input.get("multiview_dropout"):
        raw |= {"frames": None, "features": None}
    params["source"] = MANIFEST_NAME if is_custom else "scannet"
    if is_custom:
        params["raw"] = {"frames": None, "exclude": []}
    else:
        _update_section(params["raw"], raw)
    for unused in ("rooms", "enet", "multiview", "vlm") if is_custom else ("rooms",):
        params.pop(unused, None)

    data = open_source(
        DataConfig(params["source"], parse_config(RawConfig, raw, directory)), directory
    )
    params["datasets"][:] = [name for name in data.caption_sets if _has_captions(data, name)]
    return data


def _has_captions(data: DataSet, caption_set: str) -> bool:
    present = all(map(Path.exists, data.caption_files(caption_set)))
    return present and any(data.captions(caption_set))


def _count_training_scenes(data: DataSet, caption_sets: list[str]) -> dict[str, int]:
    """Return each training stage's scene count. A captioner trains only on captioned scenes."""
    training_scenes = set(data.splits["train"])
    counts = [
        len(training_scenes & {c.scene for c in data.captions(name)}) for name in caption_sets
    ]
    captioned = min(filter(None, counts), default=len(training_scenes))
    return {"pretrain": len(training_scenes), "mle": captioned, "scst": captioned}


def _find_scannet_files(root: Path) -> dict[str, Any]:
    """Return the `raw` paths of ScanNet's files, up to three directories below `root`."""
    directories, default, paths = list(_walk_directories(root, 3)), RawConfig(), dict[str, Any]()
    keys = ("labels", "train_scenes", "val_scenes", "scanrefer_train", "scanrefer_val", "nr3d")
    names = {key: getattr(default, key) for key in keys}
    names |= {"enet": "scannetv2_enet.pth", "features": "enet_feats_maxpool.hdf5"}
    for key, name in names.items():
        for file in islice((f / name for f in directories if (f / name).is_file()), 1):
            paths[key] = str(file.relative_to(root))
    patterns_by_key = {"scans": _SCAN_PATTERNS, "boxes": ["*_aligned_bbox.npy"]}
    patterns_by_key["frames"] = ["scene*/scene*.sens", "scene*/color", "scene*/00000.jpg"]
    for key, patterns in patterns_by_key.items():
        for directory in islice((f for p in patterns for f in directories if any(f.glob(p))), 1):
            paths[key] = str(directory.relative_to(root))
    if "scans" not in paths:
        raise InputError(f"{root}: found no {MANIFEST_NAME}, ScanNet scans or ScanNet arrays")
    if paths.get("boxes") == paths["scans"]:
        del paths["boxes"]
    return paths


def _walk_directories(root: Path, depth: int) -> Iterator[Path]:
    level = [root]
    for _ in range(depth + 1):
        yield from level
        children = (
            sorted(f for f in directory.glob("[!.]*/") if f.is_dir()) for directory in level
        )
        level = [f for group in children if len(group) <= _MAX_SUBDIRECTORIES for f in group]


def _scale_schedules(params: Any, scenes: dict[str, int], tuning: bool) -> None:
    """Scale each stage's epochs by its count in `scenes`, to keep the step count about constant."""
    for name in _TRAININGS:
        stage = params[name]
        if not stage["epochs"]:
            continue
        scene_count = math.ceil(
            scenes[name] * (1 - params.get("validation", {}).get("held_out", 0))
        )
        steps_per_epoch = scene_count / stage["batch_size"]
        if not tuning:
            factor = max(round(RoomsConfig.train / scenes[name]), 1)
            stage["epochs"], warm_up = stage["epochs"] * factor, stage["warm_up_epochs"] * factor
        elif name in _TUNING_STEPS:
            stage["epochs"] = max(math.ceil(_TUNING_STEPS[name] / steps_per_epoch), _TUNING_EPOCHS)
            warm_up = math.ceil(stage["epochs"] / 20)
        else:
            stage["epochs"] = warm_up = 0
        stage["warm_up_epochs"] = warm_up
        if stage["epochs"]:
            stage["validate_every"] = math.ceil(
                stage["epochs"] * steps_per_epoch / _VALIDATION_COUNT
            )
