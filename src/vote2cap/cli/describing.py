"""The commands that describe and query a user's scan."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vote2cap.cli.options import AsJson, Device, TrustCode, Units, Up
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.metadata import BUILT_IN, BUILT_IN_DIRECTORY
from vote2cap.utils.overwrite import check_output

app = typer.Typer()

ModelName = Annotated[str, Option(help="A model's directory, or a name such as paper")]
Beams = Annotated[
    int | None,
    Option(min=1, help="Beam search; 1 is greedy  [default: the model's decoder]"),
]
Samples = Annotated[int | None, Option(min=2, help="Consensus decoding with this many samples")]
Seed = Annotated[int, Option(min=0, help="Seed of point sampling and caption sampling")]
_MAX_LISTED, _MIN_LISTED_MATCH = 5, 0.01


@app.command("describe")
def describe_scans(
    scans: Annotated[
        list[str],
        Argument(
            help="Meshes, point clouds or splats in most formats, directories of them, or JSON"
        ),
    ],
    model: ModelName = BUILT_IN,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a 3D viewer")] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write one scan's boxes as .ply, .obj or .glb")
    ] = None,
    units: Units = None,
    up: Up = None,
    beams: Beams = None,
    samples: Samples = None,
    seed: Seed = 0,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Detect and caption the objects in meshes or point clouds."""
    from vote2cap.scans.paths import list_scans

    scans = [name for scan in scans for name in _format_scan_names(scan, list_scans(Path(scan)))]
    scans = list(dict.fromkeys(scans))
    _check_outputs(scans, html, export)
    from vote2cap.cli.tables import print_objects
    from vote2cap.inference.api import load
    from vote2cap.inference.inputs import LoadedScan
    from vote2cap.inference.results import Description
    from vote2cap.utils.devices import tune_process
    from vote2cap.utils.progress import map_collecting_errors, raise_collected_errors

    tune_process()
    loaded_model, opened = load(model, device, trust_code=trust_code), list[str]()
    objects, descriptions = dict[str, list[dict]](), dict[str, Description]()

    def open_scan(scan: str) -> LoadedScan:
        content = loaded_model.open_input(scan, units, up)
        opened.append(scan)
        return content

    decoding = loaded_model.config.decoding.apply_overrides(beams, samples)
    errors: list[InputError] = []  # an unreadable scan does not stop the others
    readable = map_collecting_errors(scans, open_scan, "Describing", errors)
    for index, description in enumerate(loaded_model.predict_scans(readable, decoding, seed)):
        scan = opened[index]
        objects[scan] = [item.to_json() for item in description.objects]
        if html or export:
            descriptions[scan] = description
        if not as_json:
            print_objects(scan, description.objects)
    if objects and as_json:
        typer.echo(json.dumps(objects))
    if descriptions and html:
        from vote2cap.report.viewer import write_viewer

        write_viewer(descriptions, html, loaded_model.classes)
    raise_collected_errors(errors, len(scans))
    if export:
        from vote2cap.report.export import export_boxes

        export_boxes(descriptions[scans[0]].objects, export, loaded_model.classes)


def _format_scan_names(argument: str, scans: list[Path]) -> list[str]:
    """Return `scans` as strings, or `[argument]` verbatim if it names the only scan."""
    return [argument] if scans == [Path(argument)] else list(map(str, scans))


@app.command("find")
def find_object(
    scan: Annotated[str, Argument(help="Any one scan that `describe` takes")],
    text: Annotated[str, Argument(help='Such as "the chair by the window"')],
    model: ModelName = BUILT_IN,
    as_json: AsJson = False,
    units: Units = None,
    up: Up = None,
    beams: Beams = None,
    samples: Samples = None,
    seed: Seed = 0,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Find the object that a sentence refers to."""
    from vote2cap.cli.tables import print_objects
    from vote2cap.inference.api import load
    from vote2cap.utils.devices import tune_process

    tune_process()
    loaded_model = load(model, device, trust_code=trust_code)
    ranked = loaded_model.find(
        scan, text, units=units, up=up, beams=beams, samples=samples, seed=seed
    )
    if as_json:
        typer.echo(json.dumps({scan: [item.to_json() for item in ranked]}))
    else:
        best = [item for item in ranked[1:_MAX_LISTED] if (item.match or 0) >= _MIN_LISTED_MATCH]
        print_objects(scan, ranked[:1] + best)


@app.command("sample")
def write_sample_scan(
    file: Annotated[Path, Argument(help="A new .ply file")] = Path("sample.ply"),
) -> None:
    """Write a synthetic room scan, as example input for `describe`."""
    from vote2cap.files import atomic_write

    if file.suffix.lower() != ".ply" or os.path.lexists(file):
        raise InputError(f"{file}: FILE must be a .ply path that does not exist yet")
    with atomic_write(file) as draft:
        shutil.copyfile(BUILT_IN_DIRECTORY / "sample.ply", draft)
    typer.echo(f"Now try: vote2cap describe {shlex.quote(str(file))} --html room.html", err=True)


@app.command("ask")
def ask_question(
    scan: Annotated[Path, Argument(help="One room, in any file that `describe` takes")],
    question: str,
    model: Annotated[Path, Option(metavar="DIR", help="From `snakemake vlm`")] = Path(
        "data/vlm/model"
    ),
    box: Annotated[
        tuple[float, float, float, float, float, float] | None,
        Option(metavar="X Y Z W D H", help="An object's centre and size, as `describe` gives them"),
    ] = None,
    position: Annotated[
        tuple[float, float, float] | None, Option(metavar="X Y Z", help="The observer's position")
    ] = None,
    units: Units = None,
    up: Up = None,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Ask a question about a scan."""
    from vote2cap.vlm.model.assistant import load

    assistant = load(model, device, trust_code=trust_code)
    typer.echo(assistant.ask(scan, question, box=box, position=position, units=units, up=up))


def _check_outputs(scans: list[str], html: Path | None, export: Path | None) -> None:
    if export and len(scans) > 1:
        raise InputError(f"--export requires exactly one scan, got {len(scans)}")
    if export and export.suffix.lower() not in (".ply", ".obj", ".glb"):
        raise InputError(f"--export {export}: the extension must be .ply, .obj or .glb")
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html {html}: the extension must be .html or .htm")
    if export and export.resolve().is_relative_to(Path(scans[0]).resolve()):
        raise InputError(f"{export}: --export would overwrite or write into the scan")
    if export:
        from vote2cap.report.export import is_box_export

        check_output(export, "--export", is_box_export)
    if html:
        from vote2cap.report.viewer import is_viewer

        check_output(html, "--html", is_viewer)
