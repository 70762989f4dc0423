"""A custom data set: generated offices with classes that the demo lacks, and a dataset.json."""

import json

import numpy as np
import trimesh

from vote2cap.geometry.boxes import compute_bounding_box
from vote2cap.synthetic.simple.captions import compute_caption_fields
from vote2cap.synthetic.simple.floor_plan import generate_room
from vote2cap.synthetic.simple.furniture import COLOURS, FURNITURE_TYPES, Cuboid, FurnitureType
from vote2cap.synthetic.simple.scanning import scan_room


def _build_pole_stand(x, y, height, top_height):
    foot = Cuboid((-x / 2, x / 2), (-y / 2, y / 2), (0, 0.04))
    pole = Cuboid((-0.03, 0.03), (-0.03, 0.03), (0.04, height - top_height))
    return [foot, pole, Cuboid((-x, x), (-y, y), (height - top_height, height))]


def _build_lamp(x, y, height, rng):
    return _build_pole_stand(x, y, height, 0.35)


def _build_plant(x, y, height, rng):
    pot = Cuboid((-x / 2, x / 2), (-y / 2, y / 2), (0, 0.3))
    leaf_centres = rng.uniform((0.1 - x, 0.1 - y, 0.35), (x - 0.1, y - 0.1, height - 0.1), (9, 3))
    return [pot, *(Cuboid(*((v - 0.1, v + 0.1) for v in centre)) for centre in leaf_centres)]


def _build_monitor(x, y, height, rng):
    foot, pole, _ = _build_pole_stand(x, 2 * y, height, 0.6)
    return [foot, pole, Cuboid((-x, x), (-0.04, 0.04), (height - 0.6, height))]


def _build_bench(x, y, height, rng):
    legs = [Cuboid(xs, (-y, y), (0, height - 0.06)) for xs in ((-x, 0.08 - x), (x - 0.08, x))]
    return [*legs, Cuboid((-x, x), (-y, y), (height - 0.06, height))]


_SHARED_CLASSES = ("chair", "table", "desk", "cabinet")
OFFICE_FURNITURE = {name: FURNITURE_TYPES[name] for name in _SHARED_CLASSES} | {
    "lamp": FurnitureType(0, _build_lamp, (0.4, 0.6), (0.4, 0.6), (1.4, 1.8), 1.5, 0.6),
    "plant": FurnitureType(0, _build_plant, (0.55, 0.9), (0.55, 0.9), (0.8, 1.4), 1.5, 0.5),
    "monitor": FurnitureType(0, _build_monitor, (0.9, 1.4), (0.4, 0.5), (1.3, 1.7), 1.5, 0.7),
    "bench": FurnitureType(0, _build_bench, (1.2, 1.9), (0.35, 0.5), (0.4, 0.5), 1.5, 0.6),
}  # fmt: skip
_TEMPLATES = (
    "Our {colour} {kind}. It is {beside}.",
    "The office has a {colour} {kind} {place}.",
    "You will see a {colour} {kind}, {beside}.",
)
_SHORT_TEMPLATES = ("The {colour} {kind}.", "A {colour} {kind}, {beside}.")


def _format_captions(templates, room, item):
    fields = compute_caption_fields(room, item)
    return [template.format(**fields) for template in templates]


def write_office(name, split, seed, directory):
    """Write `directory/scans/NAME.ply` and return the scene's entry for dataset.json."""
    rng = np.random.default_rng(seed)
    room = generate_room(rng, OFFICE_FURNITURE)
    surface, groups = scan_room(room, rng)
    (directory / "scans").mkdir(parents=True, exist_ok=True)
    mesh = trimesh.Trimesh(surface.xyz, surface.triangles, vertex_colors=surface.rgb, process=False)
    mesh.export(directory / f"scans/{name}.ply")
    objects = []
    for item, (_, segments) in zip(room.furniture, groups):
        xyz = surface.xyz[np.isin(surface.segment, segments)]
        box = compute_bounding_box(xyz).round(3).tolist()
        captions = _format_captions(_TEMPLATES, room, item)
        objects.append(
            {"label": item.label, "center": box[:3], "size": box[3:], "captions": captions}
        )
    return {"name": name, "split": split, "file": f"scans/{name}.ply", "objects": objects}


def make_office_listing(name, split, seed):
    """Return a scene entry with objects but no scan. In "val", the objects are also proposals."""
    room = generate_room(np.random.default_rng(seed), OFFICE_FURNITURE)
    objects, proposals = [], []
    for item in room.furniture:
        height = max(block.z[1] for block in item.blocks)
        box = {"center": [*item.position, height / 2], "size": [*2 * item.half_extent, height]}
        fields = {"label": item.label, **box, "colour": COLOURS[item.colour]}
        objects.append(fields | {"captions": _format_captions(_SHORT_TEMPLATES, room, item)})
        proposals.append(fields | {"score": 0.9})
    scene = {"name": name, "split": split, "objects": objects}
    return scene | {"proposals": proposals} if split == "val" else scene


def write_building(directory, train=3, val=2, seed=0):
    """Write `train` + `val` offices with their dataset.json, and return its contents."""
    splits = ["train"] * train + ["val"] * val
    scenes = [
        write_office(f"office{n}", split, [seed, n], directory) for n, split in enumerate(splits)
    ]
    return save_listing(directory, {"name": "Our building", "scenes": scenes})


def save_listing(directory, manifest):
    """Write `manifest` to `directory/dataset.json` and return it."""
    (directory / "dataset.json").write_text(json.dumps(manifest))
    return manifest
