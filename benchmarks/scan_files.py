"""One generated room in every kind of file that `describe` reads."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.scanning import Surface, scan_room


def make_surface(vertices: int) -> Surface:
    rng = np.random.default_rng(0)
    surface, _ = scan_room(generate_room(rng), rng, (vertices / 12_000) ** 0.5)
    return surface._replace(xyz=surface.xyz.astype(np.float32))


def _to_table(surface: Surface) -> np.ndarray:
    return np.c_[surface.xyz, surface.rgb].astype(np.float32)


def _write_mesh(surface: Surface, path: Path, **options: str) -> None:
    import trimesh

    xyz = surface.xyz[:, [1, 2, 0]] if path.suffix == ".glb" else surface.xyz
    mesh = trimesh.Trimesh(xyz, surface.triangles, vertex_colors=surface.rgb, process=False)
    mesh.export(path, **options)


def _write_csv(surface: Surface, path: Path) -> None:
    layout = ["%.4f"] * 3 + ["%d"] * 3
    np.savetxt(path, _to_table(surface), layout, ",", header="x,y,z,r,g,b", comments="")


def _write_pcd(surface: Surface, path: Path) -> None:
    from pypcd4 import PointCloud

    PointCloud.from_xyzrgb_points(np.c_[surface.xyz, PointCloud.encode_rgb(surface.rgb)]).save(path)


def _write_las(surface: Surface, path: Path) -> None:
    import laspy

    cloud = laspy.create(point_format=2)
    cloud.header.scales = [1e-4] * 3
    cloud.x, cloud.y, cloud.z = surface.xyz.T
    cloud.red, cloud.green, cloud.blue = 257 * surface.rgb.T.astype(np.uint16)
    cloud.write(path)


def _write_e57(surface: Surface, path: Path) -> None:
    from pye57 import E57

    names = "cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue"
    with E57(str(path), mode="w") as file:
        file.write_scan_raw(dict(zip(names, [*surface.xyz.T.astype(float), *surface.rgb.T])))


def _write_splat(surface: Surface, path: Path) -> None:
    rows = np.zeros(len(surface.xyz), "3f4, 3f4, 3u1, u1, 4u1")
    for name, values in zip(rows.dtype.names, (surface.xyz, 0.01, surface.rgb, 255, 200)):
        rows[name] = values
    rows.tofile(path)


# By the file's name.
WRITERS: dict[str, Callable[[Surface, Path], None]] = {
    "binary.ply": _write_mesh,
    "text.ply": partial(_write_mesh, encoding="ascii"),
    "room.obj": _write_mesh,
    "room.glb": _write_mesh,
    "room.npy": lambda surface, path: np.save(path, _to_table(surface)),
    "room.npz": lambda surface, path: np.savez(path, xyz=surface.xyz, rgb=surface.rgb),
    "room.bin": lambda surface, path: _to_table(surface).tofile(path),
    "room.csv": _write_csv,
    "room.pcd": _write_pcd,
    "room.las": _write_las,
    "room.laz": _write_las,
    "room.e57": _write_e57,
    "room.splat": _write_splat,
}
