"""Reading, aligning and describing user-provided scans."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from raw_scans import write_ply
from rooms import detect_red_clusters, make_room, make_tiny_model, write_room
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from vote2cap import InputError
from vote2cap.cli.main import app
from vote2cap.data.config import InputConfig
from vote2cap.data.proposals import Proposals
from vote2cap.data.splats import SH_C0
from vote2cap.data.store import write_scene
from vote2cap.geometry.rotations import build_z_rotation
from vote2cap.inference.api import Model
from vote2cap.inference.prediction import SceneDetections
from vote2cap.model.checkpoints.storage import save_model
from vote2cap.scans.alignment import estimate_alignment
from vote2cap.scans.reading import read_any, read_mesh_or_splats
from vote2cap.scans.tiling import load_aligned_scan

ROOM = make_room()
Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # maps z to y


@pytest.fixture(scope="module")
def model():
    return make_tiny_model()


def stack_corners(objects):
    assert objects
    return np.array([o.corners for o in objects])


@settings(max_examples=5)
@given(st.floats(0, 6.3), st.floats(-50, 50))
def test_boxes_are_equivariant_to_a_rigid_transform(model, angle, shift):
    rotation = build_z_rotation(angle)
    original = model.describe(np.c_[ROOM.xyz, ROOM.rgb])
    transformed = model.describe(np.c_[ROOM.xyz @ rotation.T + shift, ROOM.rgb])
    expected = stack_corners(original) @ rotation.T + shift
    np.testing.assert_allclose(stack_corners(transformed), expected, atol=0.01)
    assert [o.caption for o in transformed] == [o.caption for o in original]
    for box in transformed:
        local_corners = (np.array(box.corners) - box.center) @ build_z_rotation(box.heading)
        np.testing.assert_allclose(2 * abs(local_corners), [box.size] * 8, atol=1e-4)
        assert np.sin(2 * (box.heading - angle)) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("matrix", "message", "options"),
    [
        (1000 * np.eye(3), "--units mm", {"units": "MM"}),
        (100 * np.eye(3), "--units cm", {"units": 0.01}),
        (Y_UP / 0.3048, "--up=y and --units ft", {"up": "Y", "units": "0.3048"}),
        (np.diag([1.0, -1, -1]), "--up=-z", {"up": "-z"}),
        (Rotation.from_euler("x", -np.arcsin(0.6)).as_matrix(), "--up=", {"up": "0,0.6,0.8"}),
    ],
)
def test_units_and_up_axis_are_passed_or_estimated(model, matrix, message, options, caplog):
    cloud = np.c_[ROOM.xyz @ matrix.T, ROOM.rgb]
    expected = stack_corners(model.describe(np.c_[ROOM.xyz, ROOM.rgb]))
    actual = stack_corners(model.describe(cloud, **options))
    np.testing.assert_allclose(actual @ np.linalg.inv(matrix).T, expected, atol=0.01)
    assert not caplog.text
    aligned = estimate_alignment(cloud[:, :3], "room", None, None).to_canonical_frame(cloud[:, :3])
    reference = estimate_alignment(ROOM.xyz, "room", None, None).to_canonical_frame(ROOM.xyz)
    np.testing.assert_allclose(aligned, reference, atol=0.02)
    assert message in caplog.text


@pytest.mark.parametrize(
    ("xyz", "message"),
    [
        (0.3 * ROOM.xyz, "implausible for a room"),
        ((ROOM.xyz + 5e6).astype("f4"), "insufficient precision"),
    ],
)
def test_implausible_scale_or_low_precision_is_rejected(xyz, message):
    with pytest.raises(InputError, match=message):
        estimate_alignment(xyz, "room", None, None)


def test_distant_outliers_are_removed():
    outliers = np.random.default_rng(0).normal(size=(len(ROOM.xyz) // 30, 3))
    outliers *= 100 / np.linalg.norm(outliers, axis=1, keepdims=True)
    assert len(load_aligned_scan(np.r_[ROOM.xyz, outliers], None, None).xyz) == len(ROOM.xyz)


def test_each_storey_is_a_separate_tile():
    house = np.concatenate([ROOM.xyz + np.array([0, 0, z]) for z in (0, 3, 6)])
    for rotation in (np.eye(3), Y_UP):
        scan = load_aligned_scan(house @ rotation.T, None, None)
        tiles = scan.split_into_tiles(9, InputConfig(features=()))
        assert [len(tile.scene.xyz) for tile in tiles] == [len(ROOM.xyz)] * 3


def test_normals_are_independent_of_face_winding(tmp_path):
    flipped = ROOM._replace(triangles=ROOM.triangles[:, ::-1])
    files = write_room(tmp_path / "a.ply", ROOM), write_room(tmp_path / "b.ply", flipped)
    np.testing.assert_array_equal(
        *(load_aligned_scan(file, None, None).normals() for file in files)
    )


@pytest.mark.parametrize("seed", range(1, 5))
def test_up_axis_is_robust_to_a_ceiling_or_a_missing_wall(seed):
    xyz = make_room(seed).xyz[::3]
    ceiling = np.random.default_rng(0).uniform(xyz.min(0), xyz.max(0), (600, 3))
    ceiling[:, 2] = xyz[:, 2].max()
    for points in (np.r_[xyz, ceiling], xyz[xyz[:, 1] < xyz[:, 1].max() - 0.1]):
        for rotated, expected in ((points, [0, 0, 1]), (points @ Y_UP.T, [0, 1, 0])):
            up_axis = estimate_alignment(rotated, "room", None, None).rotation[2]
            assert up_axis == pytest.approx(expected)


def test_boxes_are_independent_of_the_mesh_format(model, tmp_path):
    expected = stack_corners(model.describe(write_room(tmp_path / "room.PLY", ROOM)))
    mesh = trimesh.Trimesh(ROOM.xyz, ROOM.triangles, vertex_colors=ROOM.rgb, process=False)
    mesh.export(tmp_path / "room.obj")
    (tmp_path / "scene0000_00").mkdir()
    write_room(tmp_path / "scene0000_00/scene0000_00_vh_clean_2.ply", ROOM)
    for name in ("room.obj", "scene0000_00"):
        np.testing.assert_allclose(
            stack_corners(model.describe(tmp_path / name)), expected, atol=0.01
        )

    scene = trimesh.Scene()
    scene.add_geometry(mesh, transform=np.block([[Y_UP, np.ones((3, 1))], [0, 0, 0, 1]]))
    scene.export(tmp_path / "room.glb")
    actual = stack_corners(model.describe(tmp_path / "room.glb"))
    decoded = ROOM._replace(rgb=read_any(tmp_path / "room.glb").rgb)  # glTF's colours are linear
    brighter = stack_corners(model.describe(write_room(tmp_path / "brighter.ply", decoded)))
    np.testing.assert_allclose((actual - 1) @ Y_UP, brighter, atol=0.01)

    georeferenced = write_room(tmp_path / "surveyed.ply", ROOM, ROOM.xyz + 5e6)
    np.testing.assert_allclose(
        stack_corners(model.describe(georeferenced)) - 5e6, expected, atol=0.01
    )


def test_points_are_independent_of_the_cloud_format(tmp_path):
    xyz, rgb = ROOM.xyz.astype("f4"), ROOM.rgb
    np.save(tmp_path / "bytes.npy", np.c_[xyz, rgb])
    np.save(tmp_path / "floats.npy", np.r_[np.c_[xyz, rgb / 255], np.full((5, 6), np.nan)])
    write_room(tmp_path / "cloud.ply", ROOM, faces=False)
    harmonics = ((rgb + 0.5) / 255 - 0.5) / SH_C0
    extra = {f"f_dc_{n}": harmonics[:, n] for n in range(3)} | {"opacity": xyz[:, 0] * 0 + np.inf}
    extra |= {f"{n}_{i}": xyz[:, 0] * 0 - 2 for n in ("scale", "rot") for i in range(4)}
    write_ply(tmp_path / "splats.ply", None, xyz, None, extra=extra)
    for file in tmp_path.iterdir():
        mesh = read_any(file)
        np.testing.assert_array_equal(np.c_[mesh.xyz, mesh.rgb], np.c_[xyz, rgb], file.name)
    splats = read_mesh_or_splats(tmp_path / "splats.ply")
    shape = [splats.opacity[0], *splats.scale[0], *splats.rotation[0]]
    assert shape == pytest.approx([1, *[np.exp(-2)] * 3, *[0.5] * 4])


def test_coarse_textured_mesh_is_densely_sampled(tmp_path):
    image = Image.new("RGB", (64, 64), (200, 0, 0))
    image.paste((0, 0, 200), (32, 0, 64, 64))
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    texture = trimesh.visual.TextureVisuals(
        square, trimesh.visual.material.PBRMaterial(baseColorTexture=image)
    )
    trimesh.Trimesh(np.c_[4 * square, [0] * 4], [[0, 1, 2], [0, 2, 3]], visual=texture).export(
        tmp_path / "floor.glb"
    )
    mesh = read_any(tmp_path / "floor.glb")
    assert len(mesh.xyz) > 100_000
    assert (mesh.rgb[abs(mesh.xyz[:, 0] - 1) < 0.8] == (200, 0, 0)).all()
    assert (mesh.rgb[abs(mesh.xyz[:, 0] - 3) < 0.8] == (0, 0, 200)).all()


def test_tiling_detects_each_object_once(monkeypatch):
    rng = np.random.default_rng(0)
    centres = np.array([(x, y, 0.5) for x in np.arange(1.5, 24, 2.3) for y in (2, 5.5, 9, 12)])
    cubes = (centres[:, None] + rng.uniform(-0.5, 0.5, (len(centres), 400, 3))).reshape(-1, 3)
    floor, walls = rng.uniform(0, (25, 14, 0), (20_000, 3)), rng.uniform(0, (25, 0, 2.5), (4000, 3))
    shell = np.r_[floor, walls, walls + np.array([0, 14, 0])]
    cloud = np.r_[np.c_[cubes, np.tile([255, 0, 0], (len(cubes), 1))], np.c_[shell, shell * 0 + 90]]
    model, calls = make_tiny_model(room_side=6), []
    model.network.config = replace(model.config, input=InputConfig(4000))
    monkeypatch.setattr(
        "vote2cap.inference.prediction.detect_objects",
        lambda _, clouds, *args: (
            calls.extend(clouds) or [SceneDetections(detect_red_clusters(c), None) for c in clouds]
        ),
    )
    objects = model.describe(cloud)
    assert len(calls) > 12 and len(objects) == len(centres)
    distances = np.linalg.norm([np.array(o.center) - centres for o in objects], axis=2)
    assert distances.min(0).max() < 0.1


def test_large_sparse_scan_is_rejected(model):
    sparse = np.random.default_rng(0).uniform(0, (60, 60, 2.5, 255, 255, 255), (20_000, 6))
    with pytest.raises(InputError, match="too sparse"):
        model.describe(sparse, up="z", units="m")


@pytest.mark.parametrize("count", [0, 3])
def test_describe_removes_duplicates_across_classes(model, count, tmp_path, monkeypatch):
    boxes = np.array([[0, 0, 0.5, 1, 1, 1], [0.1, 0, 0.5, 1, 1, 1], [0.4, 0, 0.5, 1, 1, 1]])
    probabilities = np.c_[np.eye(3, 18) * [[0.9], [0.8], [0.7]], [0.1, 0.2, 0.3]]
    captions = ["best", "duplicate", "adjacent"]
    proposals = Proposals(boxes, probabilities, captions, model.classes).select(np.arange(count))
    monkeypatch.setattr(Model, "_caption_objects", lambda *_: [proposals])
    write_scene(scene := tiny.make_scene(0), tmp_path / "scene.zarr")
    for scan in (np.c_[ROOM.xyz, ROOM.rgb], tmp_path / "scene.zarr"):
        assert [o.caption for o in model.describe(scan)] == ["best", "adjacent"][:count]
    assert [o.caption for o in model.describe_scene(scene)] == proposals.captions


def test_missing_input_features_raise_input_error():
    model = make_tiny_model()
    with pytest.raises(InputError, match="has no colours"):
        model.describe(ROOM.xyz)
    model.config = replace(model.config, input=InputConfig(256, ("multiview",)))
    with pytest.raises(InputError, match="has no RGB-D frame features"):
        model.describe(ROOM.xyz)


def test_invalid_scan_files_raise_input_error(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.save(tmp_path / "flat.npy", np.zeros(300))
    (tmp_path / "room.usdz").write_text("PK")
    np.save(tmp_path / "few.npy", ROOM.xyz[:9])
    (tmp_path / "cut.glb").write_bytes(b"glTF\x02\0\0\0")
    (tmp_path / "room.txt").write_text("Notes")
    packed = {"packed_position": np.zeros(12, "u4")}
    write_ply(tmp_path / "packed.ply", None, extra=packed)
    messages = {
        "pickle.npy": "not a NumPy array of numbers", "flat.npy": r"shape \[300\]",
        "room.usdz": "export it as GLB", "few.npy": "9 valid points",
        "cut.glb": "corrupted", "room.txt": "no rows of x, y", "packed.ply": "compressed splats",
        "absent.ply": "no such file", "": "contains no",
    }  # fmt: skip
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            read_any(tmp_path / name)


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_describe_command_exports_the_boxes_that_it_prints(model, tmp_path, suffix):
    save_model(model.network, tmp_path / "model", {})
    scan, boxes = str(write_room(tmp_path / "room.ply", ROOM)), tmp_path / f"boxes.{suffix}"
    command = ["describe", scan, "--model", str(tmp_path / "model")]
    result = CliRunner().invoke(app, [*command, "--json", "--export", str(boxes)])
    objects = json.loads(result.stdout)[scan]
    assert [o["caption"] for o in objects] == [o.caption for o in model.describe(scan)]
    assert set(objects[0]["caption"].split()) <= set(tiny.VOCABULARY.words)
    corners = np.array([o["corners"] for o in objects]).reshape(-1, 3)
    bounds = trimesh.load_scene(boxes).bounds
    np.testing.assert_allclose(bounds, [corners.min(0), corners.max(0)], atol=0.1)
    rejected = CliRunner().invoke(app, [*command, "--export", scan])
    assert "would overwrite" in str(rejected.exception)
