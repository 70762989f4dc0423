"""The stage that computes metrics from the saved predictions."""

from vote2cap.pipeline.stage import Job, Stage
from vote2cap.stages.inputs import (
    find_detection_stage,
    list_captioning_stages,
    list_raw_file_groups,
    objects_of,
    read_data_name,
    read_split_references,
)
from vote2cap.utils.progress import console_log


def score_predictions(job: Job, datasets: tuple[str, ...]) -> None:
    """Score detections and captions, with a constant-caption baseline and confidence intervals."""
    from vote2cap.metrics.meteor import Meteor
    from vote2cap.metrics.run import RunScores

    scores = RunScores(read_data_name(job), objects_of(job, "val"))
    scores.add_detection(job.inputs["detect"], find_detection_stage(job.inputs["detect"]))
    meteor = Meteor()
    for name in datasets:
        directory = job.inputs[f"describe_{name}"]
        train, val = (read_split_references(job, name, split) for split in ("train", "val"))
        scores.add_captions(name, directory, list_captioning_stages(directory), train, val, meteor)
    if datasets and not meteor.is_available:
        job.missing_programs.add("java")
    scores.write_outputs(job.out)
    console_log.info((job.out / "summary.json").read_text(encoding="utf-8"))


SCORE = Stage(
    "score",
    score_predictions,
    "data/scores",
    version=1,
    makes=("metrics.json",),
    needs=("scenes", "annotations_{captions}", "detect", "describe_{captions}"),
    settings=("datasets",),
    # These files define the data set's name, which labels the scores.
    reads=lambda params, _: list_raw_file_groups(params.data, params.data.listings()),
)
