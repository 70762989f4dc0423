"""The parity RGB-D frames, and writers of a .sens stream of them and of ENet weights."""

import struct
import zlib

import numpy as np
import torch
from parity_vectors import PARITY, make_seeded_weights
from PIL import Image

FRAMES = PARITY / "multiview/frames/scene0000_00"
NUMBERS = (0, 20, 40, 60, 80, 100)  # frame 80's pose is -inf


def write_enet(directory):
    torch.save(make_seeded_weights(PARITY / "multiview/enet")[0], directory / "enet.pth")
    return directory / "enet.pth"


def write_sens(path, raw=False):
    """Write a .sens file per ScanNet's specification; frames not in NUMBERS are undecodable."""
    name = b"StructureSensor"
    calibration = np.tile(np.eye(4, dtype="f4"), (4, 1))
    data = struct.pack("<IQ", 4, len(name)) + name + calibration.tobytes()
    data += struct.pack("<iiIIIIfQ", *((0, 0) if raw else (2, 1)), 320, 240, 320, 240, 1000, 101)
    for index in range(101):
        pose, colour, depth = np.eye(4), b"no", b"thing"
        if index in NUMBERS:
            pose, jpeg = np.loadtxt(FRAMES / f"pose/{index}.txt"), FRAMES / f"color/{index}.jpg"
            colour = Image.open(jpeg).tobytes() if raw else jpeg.read_bytes()
            depth = np.asarray(Image.open(FRAMES / f"depth/{index}.png"), "<u2").tobytes()
            depth = depth if raw else zlib.compress(depth)
        data += pose.astype("<f4").tobytes() + struct.pack("<4Q", 0, 0, len(colour), len(depth))
        data += colour + depth
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data + struct.pack("<Q", 0))
    return path
