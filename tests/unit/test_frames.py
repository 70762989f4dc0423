"""Reading RGB-D frames from exported directories and .sens streams."""

import shutil
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from raw_frames import FRAMES, write_sens

from vote2cap import InputError
from vote2cap.multiview.camera import (
    FEATURE_SIZE,
    SCANNET_INTRINSICS,
    rescale_intrinsics,
    resize_and_crop,
)
from vote2cap.multiview.frames import FrameReader
from vote2cap.multiview.layout import FrameSource

EXPECTED_FRAMES = list(filter(None, FrameReader(FRAMES)))


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FRAMES, tmp_path / "frames/scene0000_00")


def assert_frames_close(frames, expected):
    for frame, expected_frame in zip(filter(None, frames), expected, strict=True):
        for array, expected_array in zip(frame, expected_frame):
            np.testing.assert_allclose(array, expected_array, atol=1e-4)


@pytest.mark.parametrize("raw", [False, True])
def test_sens_stream_matches_the_exported_frames(tmp_path, raw):
    write_sens(tmp_path / "s/s.sens", raw)
    assert_frames_close(FrameReader.from_source(FrameSource(tmp_path), "s"), EXPECTED_FRAMES)


CORRUPTIONS = {
    "no depth file": lambda d: (d / "depth/0.png").unlink(),
    "empty depth file": lambda d: (d / "depth/0.png").write_bytes(b""),
    "zero depth": lambda d: Image.fromarray(np.zeros((24, 32), "u2")).save(d / "depth/0.png"),
    "no pose file": lambda d: (d / "pose/0.txt").unlink(),
    "NaN pose": lambda d: (d / "pose/0.txt").write_text("nan " * 16),
    "Windows's infinity": lambda d: (d / "pose/0.txt").write_text("-1.#INF " * 16),
    "zero pose": lambda d: (d / "pose/0.txt").write_text("0 " * 16),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_unusable_frame_is_skipped(directory, corruption):
    CORRUPTIONS[corruption](directory)
    assert_frames_close(FrameReader(directory), EXPECTED_FRAMES[1:])


@pytest.fixture
def flat_directory(tmp_path):
    """Return a directory of frames in the layout that MMDetection3D exports."""
    directory = tmp_path / "scene0000_00"
    directory.mkdir()
    (directory / "intrinsic.txt").write_text("1170 0 647 0")
    for file in FRAMES.glob("*/*"):
        shutil.copy(file, directory / f"{int(file.stem):05}{file.suffix}")
    return directory


def test_flat_layout_is_read(tmp_path, flat_directory):
    frames = FrameReader.from_source(FrameSource(tmp_path), flat_directory.name)
    assert_frames_close(frames, EXPECTED_FRAMES)


def test_flat_layout_without_depth_is_rejected(tmp_path, flat_directory):
    for depth in flat_directory.glob("*.png"):  # older MMDetection3D releases export no depth
        depth.unlink()
    with pytest.raises(InputError, match="no depth images"):
        list(FrameReader.from_source(FrameSource(tmp_path), flat_directory.name))


def test_nonstandard_file_names_and_line_endings_are_accepted(directory):
    (directory / "color/20.jpg").rename(directory / "color/000020.JPG")
    for name in ("color/._0.jpg", "depth/Thumbs.db"):
        (directory / name).write_text("OS metadata")
    pose = directory / "pose/0.txt"
    pose.write_text(f"\n{pose.read_text().replace(' ', ', ')}\n", "utf-8-sig", newline="\r\n")
    assert_frames_close(FrameReader(directory), EXPECTED_FRAMES)


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("color/0.jpg", lambda data: data[:2000], r"0\.jpg: cannot be read"),
        ("depth/0.png", lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("depth/0.png", lambda _: (FRAMES / "color/0.jpg").read_bytes(), "must be 16-bit"),
        ("pose/0.txt", lambda data: data.replace(b".", b","), "expected 16 numbers"),
        ("pose/0.txt", lambda _: b"1 0 0 0 0 1 0 0 0 0 1 0 2 2 0 1", "must end in 0 0 0 1"),
    ],
)
def test_corrupted_frame_file_is_rejected(directory, file, corrupt, message):
    (directory / file).write_bytes(corrupt((directory / file).read_bytes()))
    with pytest.raises(InputError, match=message):
        list(FrameReader(directory))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-50], "truncated in frame 100 of 101"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda data: b"\x05" + data[1:], "not a .sens file"),
        (lambda data: data[:311] + struct.pack("<Q", 2**60) + data[319:], "the header declares"),
        (lambda data: data[:399] + struct.pack("<Q", 2**60) + data[407:], "truncated in frame 0"),
        (lambda data: data[:415] + bytes(99) + data[514:], "frame 0: corrupted"),
    ],
)
def test_corrupted_stream_is_rejected(tmp_path, corrupt, message):
    path = write_sens(tmp_path / "a.sens")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a\.sens.*{message}"):
        list(FrameReader(path))


@given(st.integers(200, 900), st.integers(100, 150))
def test_rescale_intrinsics_matches_resize_and_crop(width, height):
    row, column = np.mgrid[:height, :width].astype("i4")
    source = [resize_and_crop(Image.fromarray(plane), FEATURE_SIZE) for plane in (column, row)]
    homogeneous = [*np.reshape(source, (2, -1)), [1] * 1312]
    projected = rescale_intrinsics(np.eye(3), (width, height)) @ homogeneous
    np.testing.assert_allclose(projected[:2], np.mgrid[:32, :41][::-1].reshape(2, -1), atol=0.17)


def create_reader_with_intrinsics(directory, intrinsics):
    np.savetxt(directory / "intrinsics.txt", intrinsics)
    source = FrameSource(directory.parent, intrinsics=directory.parent / "{scene}/intrinsics.txt")
    return FrameReader.from_source(source, directory.name)


@pytest.fixture
def intrinsics():
    """Return ScanNet's intrinsics at the resolution of the depth images."""
    return np.linalg.inv(rescale_intrinsics(np.eye(3), (320, 240))) @ SCANNET_INTRINSICS


def test_explicit_scannet_intrinsics_match_the_default(directory, intrinsics):
    assert_frames_close(create_reader_with_intrinsics(directory, intrinsics), EXPECTED_FRAMES)


def test_custom_intrinsics_change_the_projection(directory, intrinsics):
    frames = create_reader_with_intrinsics(directory, intrinsics * [[2], [2], [1]])
    assert not np.allclose(next(iter(frames)).camera, EXPECTED_FRAMES[0].camera)


def test_transposed_intrinsics_are_rejected(directory, intrinsics):
    with pytest.raises(InputError, match="fx 0 cx"):
        list(create_reader_with_intrinsics(directory, intrinsics.T))
