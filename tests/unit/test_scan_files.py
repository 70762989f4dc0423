"""Reading of every scan format, including the non-standard variants that exporters write."""

import json
import struct

import laspy
import numpy as np
import pye57
import pypcd4
import pytest
import trimesh
from conftest import SEED
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from plyfile import PlyData, PlyElement
from raw_scans import write_ply
from rooms import make_room

from vote2cap import InputError
from vote2cap.scans.paths import list_scan_files
from vote2cap.scans.reading import read_any

ROOM = make_room(SEED)
XYZ, RGB, FACES = ROOM.xyz.astype("f4"), ROOM.rgb, ROOM.triangles
PACKED_RGB = RGB @ np.array([2**16, 2**8, 1], "u4")
LABELS = np.random.default_rng(SEED).integers(40, size=(len(XYZ), 3))
NORMALS = np.tile([0.0, 0, 1], (len(XYZ), 1))


def write_las(path):
    cloud = laspy.create(point_format=2)
    cloud.header.scales = [1e-4] * 3
    cloud.x, cloud.y, cloud.z = XYZ.T
    cloud.red, cloud.green, cloud.blue = 257 * RGB.T.astype("u2")
    cloud.write(path)


def write_e57(path):
    with pye57.E57(str(path), "w") as file:
        for rows, shift in ((slice(500), np.zeros(3)), (slice(500, None), np.ones(3))):
            names = "cartesianX cartesianY cartesianZ colorRed colorGreen colorBlue"
            data = dict(zip(names.split(), [*(XYZ[rows] - shift).T, *RGB[rows].T]))
            file.write_scan_raw(data, translation=shift, rotation=np.array([1.0, 0, 0, 0]))


def create_pcd_writer(encoding):
    cloud = pypcd4.PointCloud.from_xyzrgb_points(np.c_[XYZ, PACKED_RGB.view("f4")])
    return lambda path: cloud.save(path, encoding)


def write_splat(path):
    rows = np.zeros(len(XYZ), [("xyz", "f4", 3), ("scale", "f4", 3), ("bytes", "u1", 8)])
    rows["xyz"], rows["scale"], rows["bytes"] = XYZ, 0.01, 255
    rows["bytes"][:, :3] = RGB
    rows.tofile(path)


def create_text_writer(rows, header="", separator=" ", decimal=".", end="\n"):
    lines = (separator.join(f"{value:g}".replace(".", decimal) for value in row) for row in rows)
    return lambda path: path.write_bytes((header + end.join(lines) + 2 * end).encode())


def write_malformed_ply(path):
    properties = [f"float {axis}" for axis in "xyz"] + [
        f"uchar {c}" for c in ("red", "green", "blue")
    ]
    fields = "".join(f"property {declaration}\n" for declaration in properties)
    header = f"ply\nformat ascii 1.0\nMy exporter\nelement vertex {len(XYZ)}\n{fields}end_header\n"
    np.savetxt(path, np.c_[XYZ, RGB], "%f", header=header, comments="")


def write_obj_with_uint8_colours(path):
    with path.open("w", newline="\r") as file:
        np.savetxt(file, np.c_[XYZ, RGB], "v %f %f %f %d %d %d")
        np.savetxt(file, FACES + 1, "f %d %d %d")


WRITERS = {
    "a.las": write_las,
    "a.LAZ": write_las,
    "a.e57": write_e57,
    "binary.pcd": create_pcd_writer(pypcd4.Encoding.BINARY),
    "packed.pcd": create_pcd_writer(pypcd4.Encoding.BINARY_COMPRESSED),
    "a.splat": write_splat,
    "a.bin": np.c_[XYZ, RGB].astype("f4").tofile,
    "seven.bin": np.c_[XYZ, LABELS[:, 0], RGB].astype("f4").tofile,
    "named.npz": lambda path: np.savez(path, labels=LABELS, Points=XYZ, colors=RGB / 255),
    "one.npz": lambda path: np.savez_compressed(path, np.c_[XYZ, RGB]),
    "labelled.npy": lambda path: np.save(path, np.c_[XYZ, RGB, LABELS[:, :2]]),
    "twelve.npy": lambda path: np.save(path, np.c_[XYZ, NORMALS, RGB, LABELS]),
    "records.npy": lambda path: np.save(
        path, np.rec.fromarrays([*RGB.T, *XYZ.T], names="R,G,B,X,Y,Z")
    ),
    "signed.npy": lambda path: np.save(path, np.c_[XYZ, RGB / 127.5 - 1]),
    "a.xyz": create_text_writer(np.c_[XYZ, RGB], "A title\n\n", "\t", end="\r\n"),
    "a.pts": create_text_writer(np.c_[XYZ, -LABELS[:, 0], RGB], f"{len(XYZ)}\n"),
    "named.csv": create_text_writer(np.c_[RGB[:, ::-1], XYZ], "\ufeffBlue,Green,Red,X,Y,Z\n", ","),
    "german.txt": create_text_writer(np.c_[XYZ, RGB], "//X;Y;Z;R;G;B\n", ";", ","),
    "quoted.csv": lambda path: np.savetxt(
        path, np.c_[XYZ, RGB], '"%g",' * 6 + '"a wall"', header="x,y,z,r,g,b,label", comments=""
    ),
    "malformed.ply": write_malformed_ply,
    "pcl.ply": lambda path: write_ply(path, None, XYZ, None, extra={"rgb": PACKED_RGB.view("f4")}),
    "bytes.obj": write_obj_with_uint8_colours,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_yields_the_same_points_and_colours(tmp_path, name):
    WRITERS[name](tmp_path / name)
    mesh = read_any(tmp_path / name)
    np.testing.assert_allclose(mesh.xyz, XYZ, atol=2e-4)
    np.testing.assert_array_equal(mesh.rgb, RGB)


def test_a_pointcept_directory_is_read_without_splat_arrays(tmp_path):
    np.save(tmp_path / "coord.npy", XYZ)
    np.save(tmp_path / "color.npy", RGB / 127.5 - 1)
    np.testing.assert_array_equal(read_any(tmp_path).rgb, RGB)


@pytest.fixture(scope="module")
def intact_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    names = ["a.splat", "a.bin", "named.npz", "german.txt", "pcl.ply", "a.las"]
    for name in names:
        WRITERS[name](directory / name)
    write_glb(directory / "a.glb", lambda document: None, vertex_colors=RGB)
    return directory, {name: (directory / name).read_bytes() for name in (*names, "a.glb")}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=40)
@given(st.integers(0, 6), st.integers(0, 2000), st.binary(max_size=8), st.floats(0.001, 1))
def test_a_corrupted_file_is_read_or_rejected_with_its_name(
    intact_files, file_index, offset, noise, length_fraction
):
    directory, contents_by_name = intact_files
    name, content = list(contents_by_name.items())[file_index]
    corrupted = content[:offset] + noise + content[offset + len(noise) :]
    (directory / name).write_bytes(corrupted[: int(length_fraction * len(corrupted))])
    try:
        assert np.isfinite(read_any(directory / name).xyz).all()
    except InputError as error:
        assert name in str(error)


def write_glb(path, edit_document, **mesh_options):
    """Export the room as GLB, after `edit_document` has modified its JSON in place."""
    content = trimesh.Trimesh(XYZ, FACES, process=False, **mesh_options).export(file_type="glb")
    end = 20 + struct.unpack_from("<I", content, 12)[0]
    document = json.loads(content[20:end])
    edit_document(document)
    encoded_json = json.dumps(document).encode()
    sizes = struct.pack("<III", 2, 20 + len(encoded_json) + len(content) - end, len(encoded_json))
    path.write_bytes(b"glTF" + sizes + b"JSON" + encoded_json + content[end:])
    return path


def test_gltf_colours_are_linear_and_multiplied_by_the_material(tmp_path):
    def add_tinted_material(document):
        document["materials"] = [{"pbrMetallicRoughness": {"baseColorFactor": [1, 0.5, 1, 1]}}]
        document["meshes"][0]["primitives"][0]["material"] = 0

    path = write_glb(
        tmp_path / "a.glb", add_tinted_material, vertex_colors=np.full_like(RGB, (55, 255, 0))
    )
    assert (read_any(path).rgb == (128, 188, 0)).all()


def create_red_blue_texture():
    image = Image.new("RGB", (8, 8), "blue")
    image.paste("red", (4, 0, 8, 4))  # the top right quadrant
    return image


@pytest.mark.parametrize(
    "uv_transform",
    [{"offset": [0.5, -0.5]}, {"scale": [3, 0.3]}, {"rotation": np.pi / 2, "offset": [0, 0.5]}],
)
def test_gltf_textures_are_transformed(tmp_path, uv_transform):
    def add_texture_transform(document):
        texture = document["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]
        texture["extensions"] = {"KHR_texture_transform": uv_transform}

    material = trimesh.visual.material.PBRMaterial(baseColorTexture=create_red_blue_texture())
    visual = trimesh.visual.TextureVisuals(np.full((len(XYZ), 2), 0.25), material)
    assert (
        read_any(write_glb(tmp_path / "a.glb", add_texture_transform, visual=visual)).rgb
        == (255, 0, 0)
    ).all()


def test_camera_markers_are_removed_from_a_point_cloud(tmp_path):
    scene = trimesh.Scene([trimesh.PointCloud(XYZ, RGB), trimesh.creation.cone(1, 9)])
    scene.export(tmp_path / "a.glb")
    np.testing.assert_array_equal(read_any(tmp_path / "a.glb").xyz, XYZ)


@pytest.mark.parametrize(
    ("edit_document", "message"),
    [
        (
            lambda document: document.update(extensionsRequired=["EXT_meshopt_compression"]),
            "with meshopt",
        ),
        (
            lambda document: document["accessors"].append({"count": 4 * 10**7}),
            "accessor count 40,000,000",
        ),
    ],
)
def test_unsupported_gltf_is_rejected_with_the_reason(tmp_path, edit_document, message):
    with pytest.raises(InputError, match=message):
        read_any(write_glb(tmp_path / "a.glb", edit_document))


def write_ply_with_faces(path, comments=(), **columns):
    columns = {"vertex_indices": FACES.astype("i4"), **columns}
    faces = np.empty(len(FACES), [(name, c.dtype, c.shape[1:]) for name, c in columns.items()])
    for name, column in columns.items():
        faces[name] = column
    vertices = np.rec.fromarrays(XYZ.T, names="x,y,z")
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, comments=comments).write(path)
    return path


def test_ply_face_colours_become_vertex_colours(tmp_path):
    ones = np.ones(len(FACES), "u1")
    path = write_ply_with_faces(tmp_path / "a.ply", red=9 * ones, green=8 * ones, blue=7 * ones)
    assert (read_any(path).rgb == (9, 8, 7)).all()


@pytest.fixture
def textured_ply(tmp_path):
    """A PLY whose faces use one.png (red) below a height of 1 m, and two.png (green) above."""
    create_red_blue_texture().save(tmp_path / "one.png")
    Image.new("RGB", (4, 4), "lime").save(tmp_path / "two.png")
    texture_indices = (XYZ[FACES, 2].min(1) > 1).astype("u1")
    uv = np.full((len(FACES), 6), 0.75, "f4")
    comments = ["TextureFile one.png", "TextureFile two.png"]
    return write_ply_with_faces(
        tmp_path / "a.ply", comments, texcoord=uv, texnumber=texture_indices
    )


def test_ply_textures_become_vertex_colours(textured_ply):
    mesh = read_any(textured_ply)
    assert (mesh.rgb[mesh.xyz[:, 2] < 0.9] == (255, 0, 0)).all()
    assert (mesh.rgb[mesh.xyz[:, 2] > 1.3] == (0, 255, 0)).all()


def test_ply_textures_are_listed_as_scan_files(textured_ply):
    assert str(textured_ply.with_name("two.png")) in list_scan_files(textured_ply)


def write_textured_obj(directory, texture_reference):
    (directory / "maps").mkdir()
    for name in ("maps/wall.png", "top.png"):
        create_red_blue_texture().save(directory / name)
    (directory / "a.mtl").write_text(f"newmtl m\nKd 1 1 1\nmap_Kd {texture_reference}\n")
    with (directory / "a.obj").open("w") as file:
        file.write("mtllib a.mtl\nusemtl m\nvt 0.75 0.75\n")
        np.savetxt(file, XYZ, "v %f %f %f")
        np.savetxt(file, FACES + 1, "f %d/1 %d/1 %d/1")
    return directory / "a.obj"


@pytest.mark.parametrize("reference", ["maps\\Wall.PNG", "C:\\Users\\me\\top.png"])
def test_obj_textures_are_resolved_from_windows_paths(tmp_path, reference):
    assert (read_any(write_textured_obj(tmp_path, reference)).rgb == (255, 0, 0)).all()


def test_a_missing_obj_texture_is_named_in_a_warning(tmp_path, caplog):
    assert read_any(write_textured_obj(tmp_path, "missing.jpg")).rgb is None
    assert "missing.jpg" in caplog.text
