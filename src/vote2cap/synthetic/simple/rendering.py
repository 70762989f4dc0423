"""Renderer for posed RGB-D frames of a generated room, in ScanNet's .sens format."""

import io
import zlib
from pathlib import Path

import numpy as np
from numba import njit
from PIL import Image

from vote2cap.data.scan import Scan
from vote2cap.multiview import sens
from vote2cap.multiview.camera import FEATURE_SIZE, SCANNET_INTRINSICS, rescale_intrinsics
from vote2cap.synthetic.simple.furniture import Rng

IMAGE_SIZE = WIDTH, HEIGHT = 4 * FEATURE_SIZE[0], 4 * FEATURE_SIZE[1]
# Equal to ScanNet's intrinsics after both are rescaled to FEATURE_SIZE.
INTRINSICS = np.linalg.inv(rescale_intrinsics(np.eye(3), IMAGE_SIZE)) @ SCANNET_INTRINSICS
_NEAR_PLANE, _DEPTH_NOISE = 0.1, 0.004


def sample_camera_poses(scan: Scan, frame_count: int, rng: Rng) -> list[np.ndarray]:
    """Return camera poses [4, 4], in the raw mesh's frame, that orbit the room and face inward."""
    half_extent, poses = abs(scan.xyz[:, :2]).max(0), []
    for angle in 2 * np.pi * (np.arange(frame_count) + rng.random()) / frame_count:
        outward = np.array([np.cos(angle), np.sin(angle)])
        eye = np.append(-outward * half_extent * rng.uniform(0.15, 0.4), rng.uniform(1.5, 1.9))
        forward = np.append(outward, -rng.uniform(0.3, 0.5))
        right = np.cross(forward, (0, 0, 1))
        axes = np.stack([right, np.cross(forward, right), forward], 1)  # the camera's y points down
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), eye
        poses.append(np.linalg.inv(scan.alignment) @ pose)
    return poses


def render_frame(scan: Scan, pose: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Render a noisy colour image, uint8 [H, W, 3], and a depth image, uint16 [H, W].

    Depth is in millimetres, and 0 where the pixel has no surface.
    """
    assert scan.mesh.rgb is not None
    camera = INTRINSICS @ np.linalg.inv(pose)[:3]
    projected = scan.mesh.xyz @ camera[:, :3].T + camera[:, 3]
    colour, depth = _rasterise_mesh(projected, scan.mesh.rgb, scan.mesh.triangles)
    noisy = depth * (1 + _DEPTH_NOISE * rng.standard_normal(depth.shape, np.float32))
    exposed = (colour * rng.uniform(0.85, 1.15)).clip(0, 255).astype(np.uint8)
    return exposed, np.nan_to_num(1000 * noisy, posinf=0).round().astype(np.uint16)


def write_sens(path: Path, scan: Scan, frame_count: int, rng: Rng) -> None:
    """Render `frame_count` frames of `scan`, and write them to the .sens file `path`."""
    header = sens.Header(
        sens.JPEG_COLOUR, sens.ZLIB_DEPTH, *IMAGE_SIZE, *IMAGE_SIZE, 1000, frame_count
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.write(sens.PREAMBLE.pack(sens.VERSION, 0) + sens.HEADER.pack(*header))
        for pose in sample_camera_poses(scan, frame_count, rng):
            colour, depth = render_frame(scan, pose, rng)
            jpeg = io.BytesIO()
            Image.fromarray(colour).save(jpeg, "JPEG", quality=90)
            images = jpeg.getvalue(), zlib.compress(depth.astype("<u2").tobytes(), 1)
            stream.write(sens.FRAME.pack(*pose.flat, *map(len, images)) + b"".join(images))
        stream.write(bytes(8))  # the IMU sample count, 0


@njit(cache=True, error_model="numpy")
def _rasterise_mesh(
    projected: np.ndarray, rgb: np.ndarray, triangles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rasterise triangles with a z-buffer, and return colour [H, W, 3] and depth [H, W]."""
    colour = np.zeros((HEIGHT, WIDTH, 3), np.float32)
    depth = np.full((HEIGHT, WIDTH), np.inf, np.float32)
    z = projected[:, 2]
    u, v = projected[:, 0] / z, projected[:, 1] / z
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        if min(z[a], z[b], z[c]) < _NEAR_PLANE:
            continue
        area = (u[b] - u[a]) * (v[c] - v[a]) - (u[c] - u[a]) * (v[b] - v[a])
        left = max(int(min(u[a], u[b], u[c])), 0)
        right = min(int(max(u[a], u[b], u[c])) + 1, WIDTH)
        top = max(int(min(v[a], v[b], v[c])), 0)
        bottom = min(int(max(v[a], v[b], v[c])) + 1, HEIGHT)
        for y in range(top, bottom):
            for x in range(left, right):
                # Barycentric weights of the pixel.
                wb = ((x - u[a]) * (v[c] - v[a]) - (u[c] - u[a]) * (y - v[a])) / area
                wc = ((u[b] - u[a]) * (y - v[a]) - (x - u[a]) * (v[b] - v[a])) / area
                wa = 1 - wb - wc
                if wa >= 0 and wb >= 0 and wc >= 0:
                    distance = 1 / (wa / z[a] + wb / z[b] + wc / z[c])
                    if distance < depth[y, x]:
                        depth[y, x] = distance
                        for k in range(3):
                            colour[y, x, k] = wa * rgb[a, k] + wb * rgb[b, k] + wc * rgb[c, k]
    return colour, depth
