"""The commands for vision-language benchmarks."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from vote2cap.cli.options import AsJson, Device, TrustCode
from vote2cap.errors import InputError
from vote2cap.utils.config import parse_config
from vote2cap.utils.overwrite import check_output, read_header
from vote2cap.vlm.config import (
    ALL_TASKS,
    DEFAULT_COUNTING_QUESTIONS,
    DEFAULT_POINT_COUNT,
    SIMILARITY_MODEL,
    ScoringConfig,
)

if TYPE_CHECKING:
    from vote2cap.vlm.questions import Question

app = typer.Typer(help="Benchmark 3D vision-language models.", no_args_is_help=True)

TaskName = Annotated[str, Argument(metavar="TASK", help=", ".join(ALL_TASKS))]
Annotations = Annotated[
    list[Path], Option(metavar="FILE...", help="The task's own files; for counting, ScanNet++")
]
Split = Annotated[Path | None, Option(metavar="TXT", help="Only the scenes listed here")]
Count = Annotated[int, Option(min=1, help="Number of counting questions to sample")]
Protocol = Annotated[str, Option(help="default, or gaussianvlm")]
SimilarityModel = Annotated[str, Option(help="For Sim; on Hugging Face, or a directory")]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, help="Seed of the points and counting questions")
]
_ANSWER_PREFIX = b'{"run": "'


class _MultipleAnnotationsCommand(TyperCommand):
    """A command whose `--annotations` option accepts multiple space-separated values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded, option = list[str](), ""
        for argument in args:
            if argument.startswith("-"):
                option = argument
            elif option == "--annotations" and expanded[-1] != option:
                expanded.append(option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


@app.command("score", cls=_MultipleAnnotationsCommand)
def score_answers(
    task: TaskName,
    predictions: Annotated[Path, Argument(metavar="PRED", help="JSON or JSON Lines")],
    annotations: Annotations,
    scenes: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="For grounding: holds SCENE.zarr, with the true boxes"),
    ] = None,
    protocol: Protocol = "default",
    similarity_model: SimilarityModel = SIMILARITY_MODEL,
    split: Split = None,
    only_answered: Annotated[
        bool, Option("--only-answered", help="Leave missing answers out, instead of failing them")
    ] = False,
    all_metrics: Annotated[
        bool, Option("--all-metrics", help="CIDEr and BLEU-4 for object-centric tasks too")
    ] = False,
    answer_field: Annotated[
        str | None, Option(metavar="NAME", help="The field with the model's answer, if ambiguous")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="PRED", help="Other answers, for a paired comparison")
    ] = None,
    count: Count = DEFAULT_COUNTING_QUESTIONS,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Compute a task's metrics for a file of predicted answers."""
    from vote2cap.vlm.benchmark.answer_files import score_files

    config = _parse_scoring_config(protocol, similarity_model)
    questions = _load_questions(task, annotations, split, count, seed)
    files = [predictions, against] if against else [predictions]
    scores = score_files(
        questions, files, scenes or [], config, only_answered, all_metrics, answer_field
    )
    _print_scores(scores, as_json)


@app.command("run", cls=_MultipleAnnotationsCommand)
def run_benchmark(
    task: TaskName,
    model: Annotated[str, Option(help="FILE.py:MAKER, MODULE:MAKER, or a model's directory")],
    annotations: Annotations,
    scenes: Annotated[list[Path], Option(metavar="DIR", help="Holds SCENE.zarr; may be repeated")],
    out: Annotated[Path, Option(metavar="JSONL", help="The answers; an interrupted run resumes")],
    blind: Annotated[bool, Option("--blind", help="Baseline: give the model another room")] = False,
    protocol: Protocol = "default",
    similarity_model: SimilarityModel = SIMILARITY_MODEL,
    split: Split = None,
    points: Annotated[
        int, Option(min=1, help="Points sampled from each scene")
    ] = DEFAULT_POINT_COUNT,
    count: Count = DEFAULT_COUNTING_QUESTIONS,
    seed: Seed = 0,
    device: Device = "auto",
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """Run a model on a task's questions, save its answers, and score them."""
    from vote2cap.vlm.benchmark.answer_files import score_files
    from vote2cap.vlm.benchmark.evaluation import Evaluation, resolve_model

    check_output(out, "--out", _is_answer_file)
    config = _parse_scoring_config(protocol, similarity_model)
    questions = _load_questions(task, annotations, split, count, seed)
    with redirect_stdout(sys.stderr):  # whatever the model prints
        Evaluation(questions, scenes, points, seed, blind).run(
            *resolve_model(model, device, trust_code), out
        )
    if all(question.answers for question in questions):
        _print_scores(score_files(questions, [out], scenes, config), as_json)


@app.command("questions", cls=_MultipleAnnotationsCommand)
def export_questions(
    task: TaskName,
    annotations: Annotations,
    out: Annotated[Path, Option(metavar="PARQUET")],
    split: Split = None,
    count: Count = DEFAULT_COUNTING_QUESTIONS,
    seed: Seed = 0,
) -> None:
    """Write a task's questions and their ids to a Parquet file."""
    from vote2cap.vlm.questions import is_question_table, write_questions

    if out.suffix.lower() != ".parquet" or out.resolve() in map(Path.resolve, annotations):
        raise InputError(f"--out {out}: must be a .parquet file that is not in --annotations")
    check_output(out, "--out", is_question_table)
    write_questions(loaded := _load_questions(task, annotations, split, count, seed), out)
    typer.echo(f"Wrote {len(loaded):,} questions to {out}", err=True)


@app.command("prepare")
def prepare_scene_stores(
    scans: Annotated[Path, Argument(help="Scene directories of ScanNet++ or ScanNet")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets SCENE.zarr for each scene")],
    labels: Annotated[Path | None, Option(metavar="TSV", help="ScanNet's label map")] = None,
    splats: Annotated[
        Path | None, Option(metavar="DIR", help="Holds SCENE.ply or SCENE/coord.npy")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Convert ScanNet++ or ScanNet meshes, or their Gaussian splats, to scene stores."""
    from vote2cap.vlm.benchmark.scenes import prepare_stores

    count = prepare_stores(scans, out, labels, splats, seed)
    typer.echo(f"Prepared {count} scene{'s' * (count != 1)} in {out}", err=True)


def _load_questions(
    task: str, files: list[Path], split: Path | None, count: int, seed: int
) -> "list[Question]":
    from vote2cap.data.scannet_paths import read_scene_list
    from vote2cap.vlm.tasks import read_task

    loaded = read_task(task.lower(), files, count, seed)
    if split:
        scenes = set(read_scene_list(split))
        if not (loaded := [question for question in loaded if question.scene in scenes]):
            raise InputError(f"--split {split}: none of its scenes has a {task} question")
    return loaded


def _is_answer_file(path: Path) -> bool:
    """Return whether `path` starts with _ANSWER_PREFIX, or with a truncated part of it."""
    first_bytes = read_header(path)[: len(_ANSWER_PREFIX)]
    return bool(first_bytes) and _ANSWER_PREFIX.startswith(first_bytes)


def _parse_scoring_config(protocol: str, similarity_model: str) -> ScoringConfig:
    options = {"protocol": protocol.lower(), "similarity_model": similarity_model}
    return parse_config(ScoringConfig, options, "options")


def _print_scores(scores: dict[str, Any], as_json: bool) -> None:
    from vote2cap.cli.tables import print_answer_scores

    if as_json:
        typer.echo(json.dumps(scores, indent=2))
    else:
        print_answer_scores(scores)
