"""ScanNet's array layouts. Each is written from a raw scan and must yield the same scene."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from parity_vectors import PARITY
from project import Project
from raw_frames import FRAMES, write_enet
from typer.testing import CliRunner

from vote2cap import InputError, read_scene
from vote2cap.cli.main import app
from vote2cap.data.annotations import read_captions
from vote2cap.data.classes import NYU40
from vote2cap.data.normals import compute_vertex_normals
from vote2cap.data.scan import transform_points
from vote2cap.datasets.scannet.layouts import open_scans
from vote2cap.datasets.scannet.raw import LabelMap, read_scan
from vote2cap.datasets.scenes import convert_scan_to_scene
from vote2cap.metrics.scoring import score_file
from vote2cap.multiview.layout import FrameSource
from vote2cap.multiview.precomputed import read_precomputed_features
from vote2cap.multiview.prepare import create_frame_projector
from vote2cap.ops.boxes import compute_box_corners

SCORING, NAME = PARITY / "scoring", "scene0000_00"
LABEL_MAP = LabelMap.from_file(SCORING / "labels.tsv")
SCANS = {
    directory.name: read_scan(directory, LABEL_MAP)
    for directory in sorted((SCORING / "scans").iterdir())
}
EXPECTED = convert_scan_to_scene(SCANS[NAME], NAME)
SEGMENT20_IDS = (*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39)


def write_layout(directory, layout, name=NAME, point_count=1500, seed=0):
    """Write the raw scan `name` in `layout`, and return the indices of the vertices written."""
    scan, objects = SCANS[name], SCANS[name].objects
    indices = np.random.default_rng(seed).permutation(len(scan.xyz))[:point_count]
    ids = np.append(objects.ids, -1)[scan.vertex_box]
    ids[(ids < 0) & (scan.vertex_nyu40 > 0)] = 99  # these layouts also give walls an instance id
    normal, normal_authors = compute_vertex_normals(scan.mesh, np.arange(len(ids)))
    boxes = np.c_[objects.boxes, objects.nyu40, objects.ids]
    labels = {"ins_label": (ids + 1).astype("u4")[indices], "sem_label": scan.vertex_nyu40[indices]}

    def stack_vertices(xyz, *extra_columns):
        return np.c_[xyz, scan.mesh.rgb, *extra_columns].astype("f4")[indices]

    if layout == "pointcept":
        to_segment20 = [SEGMENT20_IDS.index(n) if n in SEGMENT20_IDS else -1 for n in range(41)]
        arrays = {
            "coord": scan.mesh.xyz,
            "color": scan.mesh.rgb,
            "normal": normal,
            "instance": ids,
            "segment20": np.array(to_segment20)[scan.vertex_nyu40],
            "segment200": np.zeros_like(ids),
        }
        scene_directory = directory / "val" / name
        scene_directory.mkdir(parents=True)
        for array_name, values in arrays.items():
            np.save(scene_directory / f"{array_name}.npy", values)
        return np.arange(len(ids))
    aligned = {"aligned_vert": stack_vertices(scan.xyz, normal_authors), "aligned_bbox": boxes}
    arrays = {
        "authors": {"vert": stack_vertices(scan.mesh.xyz, normal_authors), **aligned},
        "aligned only": aligned,
        "votenet": {"vert": stack_vertices(scan.xyz), "bbox": boxes[::-1, :7]},
        "mmdetection3d": {
            "vert": stack_vertices(scan.mesh.xyz),
            "axis_align_matrix": scan.alignment,
            "aligned_bbox": boxes[:, :7],
        },
    }[layout]
    directory.mkdir(parents=True, exist_ok=True)
    for array_name, values in (arrays | labels).items():
        np.save(directory / f"{name}_{array_name}.npy", values)
    return indices


def load_scene(directory):
    return convert_scan_to_scene(open_scans(directory).read(NAME), NAME)


@pytest.mark.parametrize(
    "layout", ["authors", "aligned only", "votenet", "mmdetection3d", "pointcept"]
)
def test_every_layout_yields_the_same_scene_as_the_raw_scan(tmp_path, layout):
    indices = write_layout(tmp_path / "arrays", layout)
    if layout == "pointcept":
        shutil.copy(SCORING / "scans" / NAME / f"{NAME}.txt", tmp_path / "arrays")
    result = CliRunner().invoke(app, ["prepare", str(tmp_path / "arrays"), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.exception
    scene = read_scene(tmp_path / f"{NAME}.zarr")
    np.testing.assert_allclose(scene.xyz, EXPECTED.xyz[indices], atol=1e-5)
    np.testing.assert_array_equal(
        np.c_[scene.rgb, scene.point_box], np.c_[EXPECTED.rgb, EXPECTED.point_box][indices]
    )
    np.testing.assert_array_equal(scene.boxes, EXPECTED.boxes)
    assert (scene.object_ids == EXPECTED.object_ids).all()
    assert (scene.objects.classes == EXPECTED.objects.classes).all()
    assert np.median((scene.normal * EXPECTED.normal[indices]).sum(1)) > 0.9
    assert scene.alignment_known == (layout not in ("aligned only", "votenet"))
    if scene.alignment_known:
        np.testing.assert_allclose(scene.alignment, EXPECTED.alignment, atol=1e-5)
    if layout in ("authors", "aligned only"):
        np.testing.assert_allclose(
            scene.normal_authors, EXPECTED.normal_authors[indices], atol=1e-5
        )


def test_objects_without_a_votenet_box_get_one_from_their_points(tmp_path):
    write_layout(tmp_path, "votenet")
    np.save(tmp_path / f"{NAME}_bbox.npy", np.load(tmp_path / f"{NAME}_bbox.npy")[1:])
    objects = load_scene(tmp_path).objects
    assert objects.labels == tuple(NYU40[nyu40_id] for nyu40_id in EXPECTED.objects.nyu40)
    np.testing.assert_array_equal(objects.boxes[:-1], EXPECTED.boxes[:-1])
    np.testing.assert_allclose(objects.boxes[-1], EXPECTED.boxes[-1], atol=0.1)


def test_raw_labels_are_read_from_an_adjacent_scans_directory(tmp_path):
    directory = tmp_path / "arrays"
    write_layout(directory, "votenet")
    np.save(directory / f"{NAME}_bbox.npy", np.load(directory / f"{NAME}_bbox.npy")[1:])
    nyu40_labels = load_scene(directory).objects.labels
    (tmp_path / "scans").symlink_to(SCORING / "scans")
    assert load_scene(directory).objects.labels == EXPECTED.objects.labels != nyu40_labels


def test_a_missing_pointcept_alignment_is_estimated_with_a_warning(tmp_path, caplog):
    write_layout(tmp_path, "pointcept")
    np.testing.assert_allclose(
        np.sort(load_scene(tmp_path).boxes[:, 3:]), np.sort(EXPECTED.boxes[:, 3:]), atol=0.1
    )
    assert "SCENE.txt" in caplog.text


@pytest.mark.parametrize(
    ("array_name", "corrupt", "message"),
    [
        ("aligned_vert", lambda v: v[:, :5], r"aligned_vert\.npy: has shape \[1500, 5\]"),
        ("aligned_vert", lambda v: v[::-1], "not related by an affine transform"),
        ("aligned_vert", lambda v: v * np.nan, "NaN"),
        ("ins_label", lambda v: v[1:], "1,499 labels for 1,500 points"),
        ("ins_label", lambda v: v[::-1], "different exports"),
        ("aligned_bbox", lambda v: v[:, ::-1], "must contain NYU40 ids"),
        ("aligned_bbox", lambda v: v.astype(object), "not a NumPy array of numbers"),
    ],
)
def test_inconsistent_arrays_are_rejected(tmp_path, array_name, corrupt, message):
    write_layout(tmp_path, "authors")
    path = tmp_path / f"{NAME}_{array_name}.npy"
    np.save(path, corrupt(np.load(path)))
    with pytest.raises(InputError, match=message):
        load_scene(tmp_path)


def test_frame_projection_requires_the_alignment(tmp_path):
    project_frames = create_frame_projector(FrameSource(FRAMES.parent), write_enet(tmp_path), "cpu")
    indices = write_layout(tmp_path, "votenet")
    with pytest.raises(InputError, match=rf"Copy ScanNet's {NAME}\.txt"):
        project_frames(load_scene(tmp_path))
    shutil.copy(SCORING / "scans" / NAME / f"{NAME}.txt", tmp_path)
    np.testing.assert_array_equal(
        project_frames(load_scene(tmp_path)).features, project_frames(EXPECTED).features[indices]
    )


def compute_features(xyz):
    return np.sin(xyz @ np.random.default_rng(0).normal(size=(3, 128))).astype("f4")


@pytest.fixture
def features_path(tmp_path):
    """An HDF5 file of features for the arrays that this fixture writes to `tmp_path`."""
    indices, path = write_layout(tmp_path, "authors"), tmp_path / "enet_feats_maxpool.hdf5"
    with h5py.File(path, "w", libver="latest") as store:
        store[NAME] = compute_features(EXPECTED.xyz[indices])
    return path


def test_precomputed_features_are_subsampled_with_the_points(tmp_path, features_path):
    options = f"--features {features_path} --max-points 900 --out {tmp_path / 'out'}"
    CliRunner().invoke(app, ["prepare", str(tmp_path), *options.split()], catch_exceptions=False)
    scene = read_scene(tmp_path / f"out/{NAME}.zarr")
    np.testing.assert_allclose(scene.multiview, compute_features(scene.xyz), atol=1e-3)


def test_precomputed_features_of_other_points_are_rejected(tmp_path, features_path):
    write_layout(tmp_path, "authors", seed=1)
    for scene, message in (
        (load_scene(tmp_path), "do not match the points"),
        (EXPECTED, "has only 1,500 rows"),
        (replace(EXPECTED, name="scene9"), "no features for scene9"),
    ):
        with pytest.raises(InputError, match=message):
            read_precomputed_features(scene, features_path)


@pytest.fixture
def boxes_only(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # hides Java, so METEOR is skipped
    for name in SCANS:
        write_layout(tmp_path / "all", "authors", name)
    return shutil.copytree(
        tmp_path / "all", tmp_path / "boxes", ignore=shutil.ignore_patterns("*[lt].npy")
    )


def test_scoring_requires_only_box_arrays(boxes_only):
    scores = score_file(
        SCORING / "predictions.json", SCORING / "ScanRefer_filtered_val.json", boxes_only
    )
    expected = json.loads((SCORING / "expected.json").read_text())
    assert scores["scan2cap"]["C@0.5"] == pytest.approx(expected["scan2cap"]["C@0.5"], abs=0.01)
    assert scores["detection"]["mAP@0.5"] == pytest.approx(
        expected["detection"]["mAP@0.5"], abs=0.01
    )


@pytest.fixture
def scoring_files(tmp_path):
    """The ground truth as `describe --json` output in the meshes' frames, and the captions."""
    predictions = {}
    for name, scan in SCANS.items():
        boxes = scan.objects.boxes
        all_corners = transform_points(compute_box_corners(boxes), np.linalg.inv(scan.alignment))
        predictions[f"/data/scans/{name}"] = [
            {
                "center": corners.mean(0).tolist(),
                "size": box[3:].tolist(),
                "corners": corners.tolist(),
                "label": scan.objects.class_names[class_index],
                "score": 0.4,
                "caption": "a thing",
            }
            for corners, box, class_index in zip(all_corners, boxes, scan.objects.classes)
        ]
    (tmp_path / "predictions.json").write_text(json.dumps(predictions))
    return tmp_path / "predictions.json", SCORING / "ScanRefer_filtered_val.json"


@pytest.mark.usefixtures("boxes_only")  # it writes tmp_path / "all"
def test_describe_output_is_scored_in_the_aligned_frame(scoring_files, tmp_path):
    for ground_truth in ((SCORING / "scans", SCORING / "labels.tsv"), (tmp_path / "all",)):
        scores = score_file(*scoring_files, *ground_truth)
        assert scores["detection"]["mAP@0.5"] == pytest.approx(100)


def test_describe_output_is_rejected_without_an_alignment(scoring_files, boxes_only):
    with pytest.raises(InputError, match="may not be aligned"):
        score_file(*scoring_files, boxes_only)


def test_the_pipeline_runs_on_arrays_with_hdf5_features_and_a_scan2cap_corpus(tmp_path):
    raw_directory, meta_directory = tmp_path / "raw", tmp_path / "raw/meta"
    meta_directory.mkdir(parents=True)
    names, corpus = list(SCANS)[:3], {}
    with h5py.File(raw_directory / "enet_feats_maxpool.hdf5", "w") as store:
        for name in names:
            indices = write_layout(raw_directory / "arrays", "authors", name)
            store[name] = compute_features(SCANS[name].xyz[indices])
    for caption in read_captions(SCORING / "ScanRefer_filtered_val.json"):
        key = f"{caption.scene}|{caption.object_id}|{caption.object_name}"
        corpus.setdefault(key, []).append(f"sos {' '.join(caption.tokens)} eos")
    for split, split_names in {"train": names[:2], "val": names[2:]}.items():
        (meta_directory / f"scannetv2_{split}.txt").write_text("\n".join(split_names))
        (meta_directory / f"corpus_{split}.json").write_text(json.dumps(corpus))

    project = Project(tmp_path / "project")
    project.directory.mkdir()
    project.run(f"vote2cap init . --data {raw_directory}")
    settings = {f"raw.scanrefer_{split}": f"meta/corpus_{split}.json" for split in ("train", "val")}
    project.set(datasets=["scanrefer"], **settings)
    project.set(
        **{"input.features": ["multiview"], "scst.epochs": 0, "pretrain.epochs": 1, "mle.epochs": 1}
    )
    assert "matches the first scene" in project.run("vote2cap doctor")
    assert "enet" not in project.make()
    scene = read_scene(project.directory / f"data/scenes/{NAME}.zarr")
    np.testing.assert_allclose(scene.multiview, compute_features(scene.xyz), atol=1e-3)
    first_caption = read_captions(
        project.directory / "data/annotations/scanrefer/captions.parquet"
    )[0]
    assert first_caption.tokens == read_captions(SCORING / "ScanRefer_filtered_val.json")[0].tokens
    assert b"Paper" not in project.read("data/results/report.html").split(b"<main>")[1]
