"""Writers for generated rooms, in the formats of the vision-language benchmarks and splats."""

import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from vote2cap.data.normals import compute_vertex_normals
from vote2cap.data.scan import Scan
from vote2cap.data.scannet_paths import ScanFiles
from vote2cap.data.scene import create_scene_rng
from vote2cap.data.splats import SH_C0
from vote2cap.datasets.config import RoomsConfig
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.datasets.scannetpp import ScanNetPPFiles
from vote2cap.files import write_json
from vote2cap.synthetic.simple import questions
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.furniture import Rng
from vote2cap.utils.progress import track_progress

Row = dict[str, Any]
# Each task's generator and its question count per validation room. Inference is slow, so
# validation uses a random subset of the questions.
_TASKS: dict[str, tuple[Callable, int]] = {
    "scanqa": (questions.generate_scanqa, 10),
    "sqa3d": (questions.generate_sqa3d, 6),
    "description": (questions.generate_description, 1),
    "dialogue": (questions.generate_dialogue, 2),
    "planning": (questions.generate_plans, 2),
}
_FLOATER_FRACTION = 0.03


def write_benchmarks(
    config: RoomsConfig,
    rooms_directory: Path,
    labels: LabelMap,
    get_paths: Callable[[str, str], list[Path]],
    splats_directory: Path,
) -> None:
    """Write the questions, splats and ScanNet++ copies of the scans in `rooms_directory`.

    `get_paths(task, split)` returns the output files of a task.
    """
    for split, scenes in config.get_split_scenes().items():
        rows = defaultdict[str, list[Row]](list)
        (split_file,) = get_paths("counting", split)
        for scene in track_progress(scenes, f"Writing {split} questions and splats"):
            directory = rooms_directory / "scans" / scene
            scan = read_scan(directory, labels)
            room = generate_room(create_scene_rng("room", config.seed, scene))
            rng = create_scene_rng("questions", config.seed, scene)
            for task, (generate_questions, val_count) in _TASKS.items():
                samples = list(generate_questions(room, rng))
                if split != "train":
                    samples = [samples[i] for i in rng.permutation(len(samples))[:val_count]]
                for sample in samples:
                    row: Row = {"scene_id": scene}
                    if task == "sqa3d":
                        row |= _build_sqa3d_row(sample, scan)
                        row["question_id"] = 220_000_000_000 + len(rows[task])
                    else:
                        row["question"], row["answers"] = sample
                    if task == "scanqa":
                        row["question_id"] = f"{split}-{scene}-{len(rows[task])}"
                    rows[task].append(row)
            write_splats(scan, splats_directory / f"{scene}.ply", rng)
            _copy_to_scannetpp(directory, split_file.parents[1] / "data" / _to_scannetpp_id(scene))
        split_file.parent.mkdir(parents=True, exist_ok=True)
        split_file.write_text("".join(f"{_to_scannetpp_id(scene)}\n" for scene in scenes))
        _write_sqa3d(rows["sqa3d"], *get_paths("sqa3d", split))
        for task in _TASKS.keys() - {"sqa3d"}:
            write_json(get_paths(task, split)[0], rows[task], indent=None)


def _build_sqa3d_row(sample: questions.SituatedQuestion, scan: Scan) -> Row:
    """Return the fields of `sample`, with its pose in SQA3D's coordinate frame.

    That is the raw mesh's frame, centred on the mesh's bounding box. The agent's forward is -x.
    """
    matrix, translation, xyz = scan.alignment[:3, :3], scan.alignment[:3, 3], scan.mesh.xyz
    centre = (xyz.min(0) + xyz.max(0)) / 2
    position = (np.append(sample.position, 0) - translation) @ matrix - centre
    rotation = Rotation.from_matrix(matrix).inv() * Rotation.from_euler("z", sample.heading + np.pi)
    return {
        "situation": sample.situation,
        "question": sample.question,
        "answers": [{"answer": sample.answer, "answer_confidence": "yes", "answer_id": 1}],
        "position": {"x": position[0], "y": position[1], "z": 0},
        "rotation": dict(zip(("_x", "_y", "_z", "_w"), rotation.as_quat().tolist())),
    }


def _write_sqa3d(rows: list[Row], questions_path: Path, annotations_path: Path) -> None:
    for path, section, keys in (
        (questions_path, "questions", ("situation", "question")),
        (annotations_path, "annotations", ("answers", "position", "rotation")),
    ):
        entries = [{key: row[key] for key in ("scene_id", "question_id", *keys)} for row in rows]
        write_json(path, {section: entries}, indent=None)


def _to_scannetpp_id(scene: str) -> str:
    return scene.removesuffix("_00").replace("scene", "room")


def _copy_to_scannetpp(scan_directory: Path, output_directory: Path) -> None:
    (output_directory / "scans").mkdir(parents=True)
    sources = ScanFiles.from_directory(scan_directory)
    for source, target in zip(sources, ScanNetPPFiles.from_directory(output_directory)):
        shutil.copyfile(source, target)


def write_splats(scan: Scan, path: Path, rng: Rng) -> None:
    """Write an INRIA-format PLY with a flat Gaussian per vertex, and a few low-opacity floaters.

    The normal columns are zero, as in that format.
    """
    xyz, count = scan.mesh.xyz, len(scan.mesh.xyz)
    assert scan.mesh.rgb is not None
    normal, _ = compute_vertex_normals(scan.mesh, np.arange(count))
    is_floater = rng.random((count, 1)) < _FLOATER_FRACTION
    floater_xyz = rng.uniform(xyz.min(0), xyz.max(0), xyz.shape)
    # The shortest rotation from z to the normal, as an unnormalised quaternion.
    quaternions = np.c_[1.001 + normal[:, 2], -normal[:, 1], normal[:, 0], np.zeros(count)]
    table = np.c_[
        np.where(is_floater, floater_xyz, xyz + rng.normal(0, 0.004, xyz.shape)),
        np.zeros((count, 3)),
        (scan.mesh.rgb / 255 - 0.5) / SH_C0,
        np.where(is_floater, -4, 3) + rng.normal(0, 1, (count, 1)),
        np.log([0.05, 0.05, 0.004]) + rng.normal(0, 0.2, (count, 3)),
        quaternions,
    ]
    names = ["x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"]
    names += ["scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    vertices = unstructured_to_structured(table.astype("<f4"), names=names)
    path.parent.mkdir(parents=True, exist_ok=True)
    PlyData([PlyElement.describe(vertices, "vertex")]).write(path)
