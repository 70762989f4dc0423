"""The stage that builds the submission archive for the Scan2Cap online benchmark."""

from dataclasses import replace

from vote2cap.data.config import ScenesConfig
from vote2cap.datasets.base import DataSet
from vote2cap.digests import Files
from vote2cap.errors import InputError
from vote2cap.multiview.config import MultiviewConfig
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import PREDICTING, Job, Stage
from vote2cap.stages.inputs import list_model_files, load_stage_model
from vote2cap.train.config import EvaluationConfig
from vote2cap.utils.progress import console, run_for_each


def build_submission(
    job: Job,
    data: DataSet,
    datasets: tuple[str, ...],
    seed: int,
    scenes: ScenesConfig,
    multiview: MultiviewConfig,
    evaluation: EvaluationConfig,
) -> None:
    """Caption the test split with the final ScanRefer model, and validate the archive."""
    from vote2cap.datasets.scenes import convert_scan_to_scene
    from vote2cap.metrics.benchmark import check_submission, write_submission
    from vote2cap.multiview.prepare import create_frame_projector
    from vote2cap.train.evaluation import predict_in_batches

    scans, frames, names = data.test_split(job.work)
    if "scanrefer" not in datasets:
        raise InputError("the Scan2Cap benchmark uses ScanRefer; add scanrefer to datasets")
    stage = "scst_scanrefer" if "scst_scanrefer" in job.inputs else "mle_scanrefer"
    model = load_stage_model(job, stage, evaluation.model, evaluation.trust_code)
    decoding = model.config.decoding.apply_overrides(evaluation.beams, evaluation.samples)
    projector, predictions = None, {}
    if model.config.input.multiview_width and "enet" in job.inputs:
        weights_path = job.inputs["enet"] / "enet.safetensors"
        projector = create_frame_projector(frames, weights_path, job.compute.device)

    def predict_scene(name: str) -> None:
        scene = convert_scan_to_scene(scans.read(name), name, scenes.max_points, scenes.seed)
        if projector:
            scene = replace(scene, multiview=projector(scene).features)
        proposals = predict_in_batches(model, [scene], seed, decoding, 1)[name]
        # Every extra box lowers the precision, but the benchmark's scorer needs at least one.
        keep = proposals.is_object
        if not keep.any():
            keep[:1] = True
        predictions[name] = proposals.select(keep)

    run_for_each(names, predict_scene, "Test scenes")
    write_submission(predictions, job.out)
    check_submission(job.out, names)
    console.print(f"submission: data/submission/submission.zip contains {len(names)} scenes")


def _list_input_files(params: Params, _: str) -> dict[str, Files]:
    return params.data.test_files(params.uses_frames) | list_model_files(params.evaluation.model)


SUBMISSION = Stage(
    "submission",
    build_submission,
    "data/submission",
    version=1,
    makes=("submission.zip",),
    needs=("rooms", "enet", "mle_{captions}", "scst_{captions}"),
    settings=("data", "datasets", "seed", "scenes", "multiview", "evaluation"),
    reads=_list_input_files,
    size=PREDICTING,
    extra=True,
)
