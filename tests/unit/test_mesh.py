import numpy as np
import pytest
from raw_scans import RGB, SQUARES, TRIANGLES, XYZ, write_ply

from vote2cap import InputError
from vote2cap.data.mesh import read_ply
from vote2cap.data.normals import compute_vertex_normals

PLY_VARIANTS = {
    "text": {"text": True},
    "big-endian": {"byte_order": ">"},
    "doubles": {"xyz": XYZ.astype("f8")},
    "colours from 0 to 1": {"rgb": RGB.astype("f4") / 255},
    "colours as floats": {"rgb": RGB.astype("f4")},
    "16-bit colours": {"rgb": RGB.astype("u2") * 257},
    "polygons": {"faces": SQUARES},
    "mixed polygons": {"faces": [*TRIANGLES[:4], SQUARES[2]]},
    "faces first": {"faces_first": True},
    "polygons as text": {"faces": SQUARES, "text": True},
    "mixed polygons as text": {"faces": [*TRIANGLES[:4], SQUARES[2]], "text": True},
    "faces first, as text": {"faces_first": True, "text": True},
    "more properties": {"extra": {"quality": np.ones(12, "f4")}},
}


def assert_mesh_matches_fixture(mesh):
    np.testing.assert_array_equal(mesh.xyz, XYZ)
    np.testing.assert_array_equal(mesh.rgb, RGB)
    np.testing.assert_array_equal(mesh.triangles, TRIANGLES)


@pytest.mark.parametrize("variant", PLY_VARIANTS)
def test_ply_variants_parse_to_the_same_mesh(tmp_path, variant):
    mesh = read_ply(write_ply(tmp_path / "a.ply", **PLY_VARIANTS[variant]))
    assert_mesh_matches_fixture(mesh)


def test_ascii_ply_accepts_crlf_line_endings(tmp_path):
    path = write_ply(tmp_path / "a.ply", text=True)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(read_ply(path).xyz, XYZ)


@pytest.mark.parametrize("face_row", [b"3 0 1 2.5", b"2 0 1 2", b"3 0 1 4294967298", b"3 0 1 x"])
def test_ascii_row_that_contradicts_the_header_is_rejected(tmp_path, face_row):
    path = write_ply(tmp_path / "a.ply", text=True)
    path.write_bytes(path.read_bytes().replace(b"\n3 0 1 2\n", b"\n" + face_row + b"\n"))
    with pytest.raises(InputError, match="not a valid PLY"):
        read_ply(path)


HEADER_EDITS = {
    "UTF-8 comment": (
        b"element vertex",
        "comment TextureFile Küche 部屋.jpg\nelement vertex".encode(),
    ),
    "a Windows code page": (b"element vertex", b"obj_info K\xfcche\nelement vertex"),
    "end_header in a comment": (b"element vertex", b"comment up to end_header\nelement vertex"),
    "a byte-order mark": (b"ply\n", b"\xef\xbb\xbfply\n"),
    "trailing spaces": (b"\n", b" \n"),
    "blank lines": (b"element", b"\n  element"),
    "mixed line endings": (b"ply\n", b"ply\r\n"),
    "carriage returns": (b"\n", b"\r"),
}


@pytest.mark.parametrize("variant", ["text", "big-endian", "doubles", "polygons"])
@pytest.mark.parametrize("edit", HEADER_EDITS)
def test_nonstandard_headers_parse_to_the_same_mesh(tmp_path, variant, edit):
    path = write_ply(tmp_path / "a.ply", **PLY_VARIANTS[variant])
    header, end, rows = path.read_bytes().partition(b"end_header\n")
    path.write_bytes((header + end).replace(*HEADER_EDITS[edit]) + rows)
    mesh = read_ply(path)
    assert_mesh_matches_fixture(mesh)


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
def test_leading_line_feed_byte_is_parsed_as_binary_data(tmp_path, newline):
    xyz = XYZ.copy()
    xyz.view("u1")[0, 0] = ord("\n")
    path = write_ply(tmp_path / "a.ply", xyz=xyz)
    header, end, rows = path.read_bytes().partition(b"end_header\n")
    path.write_bytes((header + end).replace(b"\n", newline) + rows)
    np.testing.assert_array_equal(read_ply(path).xyz, xyz)


def test_point_cloud_uses_its_stored_normals(tmp_path):
    normals = {name: np.full(12, value, "f4") for name, value in [("nx", 0), ("ny", 2), ("nz", 0)]}
    mesh = read_ply(write_ply(tmp_path / "a.ply", faces=None, extra=normals))
    np.testing.assert_allclose(
        compute_vertex_normals(mesh, np.arange(12))[0], [[0, 1, 0]] * 12, atol=1e-6
    )


def test_estimated_normals_point_towards_the_scan_centre(tmp_path):
    u, v = np.random.default_rng(0).uniform(0.3, 2, (2, 400)).astype("f4")
    xyz = np.r_[np.c_[u, v, 0 * u], np.c_[0 * u + 3, u, v]]
    mesh = read_ply(write_ply(tmp_path / "a.ply", faces=None, xyz=xyz, rgb=None))
    expected = np.repeat([[0, 0, 1], [-1, 0, 0]], 400, 0)
    np.testing.assert_allclose(compute_vertex_normals(mesh, np.arange(800))[0], expected, atol=1e-3)


def test_normal_averages_all_faces_but_normal_authors_uses_the_last(tmp_path):
    xyz = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], "f4")
    mesh = read_ply(write_ply(tmp_path / "a.ply", [(0, 1, 2), (0, 2, 3)], xyz, None))
    normal, authors = compute_vertex_normals(mesh, np.array([0]))
    np.testing.assert_allclose(
        [normal[0], authors[0]], [[0.5**0.5, 0, 0.5**0.5], [1, 0, 0]], atol=1e-6
    )


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("fraction", [0.1, 0.6, 0.9])
def test_truncated_file_is_rejected(tmp_path, text, fraction):
    path = write_ply(tmp_path / "a.ply", text=text)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=r"a\.ply: .*truncated"):
        read_ply(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"solid cube\n", "not a PLY"),
        (
            b"ply\nformat ascii 1.0\nelement vertex 99999999999\nproperty float x\nend_header\n1\n",
            "declares 99,999,999,999 vertex",
        ),
        (
            b"ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nend_header\n1\n",
            "x, y and z",
        ),
    ],
)
def test_invalid_files_are_rejected(tmp_path, content, cause):
    (tmp_path / "a.ply").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.ply: .*{cause}"):
        read_ply(tmp_path / "a.ply")


def test_out_of_range_vertex_index_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"outside \[0, 12\)"):
        read_ply(write_ply(tmp_path / "a.ply", [(0, 1, 12)]))


def test_nonfinite_vertex_is_rejected(tmp_path):
    with pytest.raises(InputError, match="vertex 1 is NaN"):
        read_ply(write_ply(tmp_path / "a.ply", xyz=np.where(XYZ == 4, np.nan, XYZ)))
