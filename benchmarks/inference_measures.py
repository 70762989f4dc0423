"""Measures of reading scans and running a trained model, like those in `measures.py`."""

import os
import subprocess
import sys
from functools import partial
from itertools import count

import workload
from scan_files import WRITERS, make_surface
from workload import measure_seconds

import vote2cap
from vote2cap.data.scene import create_scene_rng
from vote2cap.inference.grounding import add_grounding_logits
from vote2cap.inference.prediction import detect_objects, generate_captions, predict_objects
from vote2cap.model.checkpoints.metadata import BUILT_IN_DIRECTORY
from vote2cap.model.checkpoints.storage import save_model
from vote2cap.model.config import Decoding
from vote2cap.report.viewer import write_viewer
from vote2cap.scans.reading import read_any
from vote2cap.scans.tiling import load_aligned_scan
from vote2cap.synthetic.dataset import DEBIAN_FURNITURE_DIRECTORY, find_furniture_libraries
from vote2cap.synthetic.furnished import layouts, scanner
from vote2cap.synthetic.furnished.catalogue import Catalogue

SAMPLE = BUILT_IN_DIRECTORY / "sample.ply"
DECODERS = {"greedy": Decoding(1), "5 beams": Decoding(5), "32 samples": Decoding(samples=32)}


def _write_mesh_file(setup):
    WRITERS["binary.ply"](make_surface(setup.vertices), path := setup.directory / "room.ply")
    return path


def measure_reading(setup):
    """Time reading each file format, once its library is imported."""
    surface, times = make_surface(setup.vertices), {}
    for name, write in WRITERS.items():
        write(surface, setup.directory / name)
        times[f"ms {name}"] = 1000 * measure_seconds(partial(read_any, setup.directory / name))
    return sum(times.values()) / 1000, {"vertices": len(surface.xyz), **times}


def measure_framing(setup):
    """Time reading and aligning a mesh file."""
    return measure_seconds(partial(load_aligned_scan, _write_mesh_file(setup), None, None)), {}


def measure_built_in_model(setup):
    """Time `model.describe` on a mesh file."""
    return measure_seconds(
        partial(vote2cap.load(device=setup.device).describe, _write_mesh_file(setup))
    ), {}


def measure_viewer(setup):
    model, page = vote2cap.load(device=setup.device), setup.directory / "room.html"
    (description,) = model.predict_scans(
        [model.open_input(_write_mesh_file(setup), None, None)], Decoding(1), 0
    )
    time = measure_seconds(partial(write_viewer, {"room": description}, page, model.classes))
    return time, {"MB": page.stat().st_size / 1e6}


def _measure_decoding(network, detections):
    """Time each decoder on a room's objects, and the grounding of 64 of their captions."""
    times = {
        f"ms {name}": 1000
        * measure_seconds(partial(generate_captions, network, detections, decoding))
        for name, decoding in DECODERS.items()
    }
    captions = [
        text.split()
        for text in generate_captions(network, detections, Decoding(1))[0].captions
        if text
    ]
    grounding = partial(add_grounding_logits, network, detections[0], (captions * 64)[:64])
    times["ms grounding"] = 1000 * measure_seconds(grounding)
    return sum(times.values()) / 1000, {"objects": len(captions), **times}


def measure_paper_captioner(setup):
    network = workload.load_parity_model(setup.directory).to(setup.device)
    cloud = workload.load_parity_clouds(setup.points)[:1].to(setup.device)
    return _measure_decoding(network, detect_objects(network, cloud))


def measure_object_captioner(setup):
    model = vote2cap.load(device=setup.device)
    scene = load_aligned_scan(SAMPLE, None, None).to_scene(model.config.input)
    return _measure_decoding(model.network, predict_objects(model.network, [scene], 0))


def _measure_command(setup, *arguments):
    """Time a command's first run, which has no compiled kernels, and its later runs."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(setup.directory / "kernels")}

    def bind_command(*words):
        command = [sys.executable, *map(str, words)]
        return partial(subprocess.run, command, env=environment, capture_output=True, check=True)

    run_command = bind_command("-m", "vote2cap", *arguments)
    first, later = (
        measure_seconds(run_command, runs=1, warm_up=0),
        measure_seconds(run_command, runs=5, warm_up=0),
    )
    import_time = measure_seconds(bind_command("-c", "import torch"), runs=5)
    return later, {"s the first time": first, "times torch's import": later / import_time}


def measure_describe_command(setup):
    return _measure_command(setup, "describe", _write_mesh_file(setup))


def measure_describe_command_paper(setup):
    save_model(workload.load_parity_model(setup.directory), setup.directory / "model", {})
    return _measure_command(
        setup, "describe", _write_mesh_file(setup), "--model", setup.directory / "model"
    )


def measure_furnished_room(setup):
    """Time generating and scanning one room. Without libraries, all furniture is procedural."""
    libraries = (
        find_furniture_libraries(DEBIAN_FURNITURE_DIRECTORY)
        if DEBIAN_FURNITURE_DIRECTORY.is_dir()
        else []
    )
    catalogue, numbers = Catalogue(libraries), count()

    def generate_room():
        rng = create_scene_rng("benchmark", 0, "", next(numbers) % 10)
        scanner.scan_interior(layouts.generate_interior(catalogue, rng), rng)

    return measure_seconds(generate_room, calls=10, warm_up=10), {
        "furniture libraries": len(libraries)
    }


INFERENCE_MEASURES = (
    *(
        measure_reading,
        measure_framing,
        measure_built_in_model,
        measure_viewer,
        measure_paper_captioner,
        measure_object_captioner,
    ),
    *(measure_describe_command, measure_describe_command_paper, measure_furnished_room),
)
