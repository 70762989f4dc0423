"""The stages that score the vision-language model and its blind baseline, and write the report."""

from vote2cap.datasets.base import DataSet
from vote2cap.files import read_json, write_json
from vote2cap.pipeline.stage import Job, Size, Stage
from vote2cap.stages.inputs import list_hub_model_files, read_data_name
from vote2cap.utils.progress import console_log
from vote2cap.vlm.config import ScoringConfig

_EXAMPLE_COUNT = 3


def score_vlm_answers(
    job: Job,
    data: DataSet,
    vlm_data_tasks: tuple[str, ...],
    vlm_bridge_language_model: str,
    vlm_scoring: ScoringConfig,
) -> None:
    """Score the answers of the model and of its blind baseline."""
    from vote2cap.metrics.meteor import Meteor
    from vote2cap.vlm.benchmark.answers import read_answers
    from vote2cap.vlm.benchmark.scoring import NOTES, score_answers
    from vote2cap.vlm.tasks import read_task

    tasks = {}
    meteor = Meteor()
    for task in vlm_data_tasks:
        questions = read_task(task, [job.inputs["vlm_data"] / "questions.parquet"])
        answers = {
            name: read_answers(job.inputs["vlm_answers"] / f"{name}.jsonl", questions).texts
            for name in ("model", "blind")
        }
        scores = {n: score_answers(questions, a, vlm_scoring, meteor) for n, a in answers.items()}
        examples = [
            {"question": q.text, "answer": answers["model"][q.id], "reference": q.answers[0]}
            for q in questions[:: max(len(questions) // _EXAMPLE_COUNT, 1)][:_EXAMPLE_COUNT]
        ]
        note = NOTES.get(task) if task == "counting" or not data.generated else None
        tasks[task] = scores | {"examples": examples, "note": note}
        console_log.info("%s: %s", task, scores)
        if scores["model"]["METEOR"] is None:
            job.missing_programs.add("java" if vlm_scoring.protocol == "default" else "NLTK's data")
    settings = {
        "data": read_data_name(job),
        "protocol": vlm_scoring.protocol,
        "language_model": vlm_bridge_language_model,
    }
    write_json(job.out / "metrics.json", settings | {"tasks": tasks})


def build_vlm_report(job: Job, data: DataSet) -> None:
    """Write the HTML report of the vision-language tasks."""
    from vote2cap.report.pages import write_page

    metrics = read_json(job.inputs["vlm_score"] / "metrics.json")
    page = {"title": f"Vision-language tasks on {metrics['data']}", "generated": data.generated}
    write_page("vlm.html", job.out / "report.html", vlm=metrics, **page)


VLM_SCORE = Stage(
    "vlm_score",
    score_vlm_answers,
    "data/vlm/scores",
    version=1,
    makes=("metrics.json",),
    needs=("scenes", "vlm_data", "vlm_answers"),
    settings=("data", "vlm.data.tasks", "vlm.bridge.language_model", "vlm.scoring"),
    reads=lambda params, _: list_hub_model_files(params.vlm.scoring.similarity_model),
    size=Size(4),
    extra=True,
)
VLM = Stage(
    "vlm",
    build_vlm_report,
    "data/vlm/results",
    version=1,
    makes=("report.html",),
    needs=("vlm_score",),
    settings=("data",),
    extra=True,
)
