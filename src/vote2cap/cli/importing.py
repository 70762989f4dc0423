"""The commands that import raw scans and released weights."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vote2cap.cli.options import Device, Labels
from vote2cap.errors import InputError

app = typer.Typer()


@app.command("prepare")
def prepare_scene_stores(
    scans: Annotated[
        Path, Argument(help="ScanNet's scene directories or arrays, Pointcept's, or a dataset.json")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Gets SCENE.zarr for each scene")],
    labels: Labels = None,
    boxes: Annotated[
        Path | None, Option(metavar="DIR", help="Holds SCENE_aligned_bbox.npy, if SCANS does not")
    ] = None,
    max_points: Annotated[int, Option(min=1, help="Vertices kept for each scene")] = 50_000,
    seed: Annotated[int, Option(min=0, help="Seed of the vertex sampling")] = 0,
    frames: Annotated[
        Path | None,
        Option(metavar="DIR", help="Holds SCENE/ with exported frames or SCENE.sens"),
    ] = None,
    enet: Annotated[Path | None, Option(metavar="FILE", help="scannetv2_enet.pth")] = None,
    features: Annotated[
        Path | None, Option(metavar="HDF5", help="enet_feats_maxpool.hdf5, made for these arrays")
    ] = None,
    intrinsics: Annotated[
        Path | None, Option(metavar="TXT", help="Of the depth images, if they are not ScanNet's")
    ] = None,
    frame_step: Annotated[int, Option(min=1, help="Use every Nth frame of a .sens file")] = 20,
    device: Device = "auto",
) -> None:
    """Convert raw scans to zarr point clouds with boxes and optional multiview features."""
    if (frames is None) != (enet is None) or (intrinsics and not frames) or (frames and features):
        raise InputError("multiview features require either --frames and --enet, or --features")
    from vote2cap.datasets.prepare import prepare_scans
    from vote2cap.multiview.layout import FrameSource
    from vote2cap.multiview.prepare import create_feature_writer, create_frame_projector

    add_features = None
    if frames and enet:
        source = FrameSource(frames, frame_step, intrinsics)
        add_features = create_feature_writer(create_frame_projector(source, enet, device), out)
    elif features:
        from vote2cap.multiview.precomputed import read_precomputed_features

        add_features = create_feature_writer(partial(read_precomputed_features, path=features), out)
    count = prepare_scans(scans, labels, out, max_points, seed, add_features, boxes)
    typer.echo(f"Prepared {count} scene{'s' * (count != 1)} in {out}", err=True)


@app.command()
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="A .pth file saved by the upstream code")],
    out: Annotated[Path, Option(metavar="MODEL", help="A new directory")],
    vocabulary: Annotated[Path | None, Option(help="The JSON it was trained with")] = None,
    features: Annotated[
        str | None, Option(help="Such as colour,normal,height, if the file does not say")
    ] = None,
) -> None:
    """Convert an upstream Vote2Cap-DETR checkpoint (.pth) to a model directory."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: already exists; remove it or choose another --out")
    from vote2cap.data.config import InputConfig
    from vote2cap.model.checkpoints import conversion as authors
    from vote2cap.model.checkpoints.storage import save_model
    from vote2cap.utils.config import parse_config

    options = {"features": (features or "").replace(",", " ").split()}
    input_features = (
        None if features is None else parse_config(InputConfig, options, "--features").features
    )
    model = authors.import_checkpoint(checkpoint, vocabulary, input_features)
    save_model(model, out.resolve(), {"imported_from": checkpoint.name})
    inputs = ", ".join(["xyz", *model.config.input.features])
    components = "detector and captioner" if model.captioner else "detector only"
    assert model.config.detector is not None
    typer.echo(
        f"Wrote {out}: {model.config.detector.variant}, {components}, reads {inputs}", err=True
    )
