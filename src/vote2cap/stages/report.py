"""The stage that writes the results directory: the scores and the HTML report."""

import shutil

from vote2cap.data.proposals import Proposals
from vote2cap.datasets.base import DataSet
from vote2cap.model.checkpoints.metadata import read_config, read_provenance
from vote2cap.model.config import ModelConfig
from vote2cap.pipeline.stage import Job, Stage
from vote2cap.stages.inputs import find_detection_stage, list_captioning_stages, objects_of
from vote2cap.utils.config import parse_config


def build_report(job: Job, data: DataSet, datasets: tuple[str, ...]) -> None:
    """Copy the scores and the training curves, and write the HTML report."""
    from vote2cap.data.store import read_points
    from vote2cap.metrics.detection import get_common_class_names
    from vote2cap.metrics.predictions import read_predictions
    from vote2cap.report.examples import ReportExamples
    from vote2cap.report.run import write_report

    def load_predictions(dataset: str | None) -> dict[str, Proposals]:
        if datasets:
            directory = job.inputs[f"describe_{dataset}"]
            stem = list_captioning_stages(directory)[-1]
        else:
            directory = job.inputs["detect"]
            stem = find_detection_stage(directory)
        return read_predictions(directory / f"{stem}.json", get_common_class_names(ground_truth))

    shutil.copytree(job.inputs["score"], job.out, copy_function=shutil.copyfile, dirs_exist_ok=True)
    ground_truth, stores = objects_of(job, "val"), job.inputs["scenes"]
    examples = ReportExamples(ground_truth, lambda name: read_points(stores / f"{name}.zarr"))
    trained = {name: path for name, path in job.inputs.items() if (path / "curves").exists()}
    for name, path in trained.items():  # `dvc plots` needs one directory, whichever stages run
        shutil.copytree(path / "curves", job.out / "curves" / name, copy_function=shutil.copyfile)
    if trained:
        config = read_config(list(trained.values())[-1])
    else:
        stored_config = read_provenance(job.inputs["detect"])["model"]
        config = parse_config(ModelConfig, stored_config, "origin.json")
    as_published = data.published(list(ground_truth)) and not config.has_object_captioner
    write_report(job.out, examples, load_predictions, trained, config, as_published, data.generated)


REPORT = Stage(
    "report",
    build_report,
    "data/results",
    version=1,
    makes=("report.html", "metrics.json"),
    needs=(
        *("scenes", "annotations_{captions}", "pretrain", "mle_{captions}", "scst_{captions}"),
        *("detect", "describe_{captions}", "score"),
    ),
    settings=("data", "datasets"),
)
