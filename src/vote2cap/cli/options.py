"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables")]
Device = Annotated[str, Option(help="auto, cpu or cuda")]
Labels = Annotated[
    Path | None, Option(metavar="TSV", help="scannetv2-labels.combined.tsv, for ScanNet's meshes")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python that the model brings, if it brings any")
]
Units = Annotated[
    str | None, Option(help="m, cm, mm, in, ft, or the metres in a unit  [default: detected]")
]
Up = Annotated[
    str | None,
    Option(help="x, y, z, -x, -y, -z, or a vector like 0,0.8,0.6  [default: detected]"),
]
