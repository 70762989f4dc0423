"""The stage that tabulates ablation scores. Each variant runs in separate work directories."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from vote2cap.datasets.base import DataSet
from vote2cap.errors import InputError
from vote2cap.files import write_json
from vote2cap.pipeline.ablations import BASELINE, AblationsConfig, apply_changes
from vote2cap.pipeline.params import Params
from vote2cap.pipeline.stage import Job, Stage
from vote2cap.stages.inputs import (
    list_captioning_stages,
    objects_of,
    read_data_name,
    read_split_references,
)
from vote2cap.utils.config import parse_config


def tabulate_ablations(
    job: Job, data: DataSet, datasets: tuple[str, ...], ablations: AblationsConfig
) -> None:
    """Tabulate each variant's scores over the seeds, and its difference from the baseline."""
    from vote2cap.metrics.detection import (
        bootstrap_detection_scores,
        compute_detection_scores,
        get_common_class_names,
    )
    from vote2cap.metrics.predictions import read_predictions
    from vote2cap.metrics.protocols import evaluate_scan2cap
    from vote2cap.metrics.records import Estimate, summarize_seeds
    from vote2cap.report.pages import write_page

    dataset = ablations.dataset or datasets[0]
    ground_truth, references = objects_of(job, "val"), read_split_references(job, dataset, "val")
    scenes, class_names = [scene for scene, _ in references], get_common_class_names(ground_truth)
    estimates: dict[str, dict[str, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
    for name, seed in ablations.list_runs():
        directory = job.inputs[f"{name}/{seed}/describe_{dataset}"]
        for stage in list_captioning_stages(directory):
            predictions = read_predictions(directory / f"{stage}.json", class_names)
            result = evaluate_scan2cap(predictions, ground_truth, references, None, ["C"], [0.5])
            cider = result.scores["C@0.5"]
            assert cider is not None
            estimate = Estimate(cider.total, cider.bootstrap_totals(scenes), "")
            estimates[name][f"{stage} C@0.5"].append(estimate)
        mean_ap = compute_detection_scores(predictions, ground_truth)["mAP@0.5"]
        resamples = bootstrap_detection_scores(predictions, ground_truth)["mAP@0.5"]
        estimates[name]["mAP@0.5"].append(Estimate(mean_ap, resamples, ""))

    variants = {}
    for name, columns in estimates.items():
        baseline = {} if name == BASELINE else estimates[BASELINE]
        variants[name] = {c: summarize_seeds(runs, baseline.get(c)) for c, runs in columns.items()}
    table: dict[str, Any] = {"data": read_data_name(job), "dataset": dataset}
    table |= {"seeds": ablations.seeds, "shared": ablations.shared}
    table |= {"changes": ablations.variants, "variants": variants}
    write_json(job.out / "metrics.json", table)
    page = {"title": f"Ablations on {table['data']}", "generated": data.generated}
    write_page("ablations.html", job.out / "report.html", ablations=table, **page)


def _build_variants(params: Params) -> dict[str, tuple[Params, list[str]]]:
    """Return the parameters and the target stages of each run, keyed by "NAME/SEED"."""
    if not params.datasets:
        return {}
    variants, values = {}, asdict(params)
    target_stage = f"describe_{params.ablations.dataset or params.datasets[0]}"
    for (name, seed), changes in params.ablations.list_runs().items():
        location = f"params.yaml: ablation {name}"
        variant = parse_config(Params, apply_changes(values, changes), location)
        if variant.uses_multiview and not params.uses_multiview:
            raise InputError(f"{location}: input.features adds multiview, which the baseline lacks")
        variants[f"{name}/{seed}"] = variant, [target_stage]
    return variants


ABLATIONS = Stage(
    "ablations",
    tabulate_ablations,
    "data/ablations",
    version=1,
    makes=("metrics.json", "report.html"),
    needs=("scenes", "annotations_{captions}"),
    settings=("data", "datasets", "ablations"),
    when=lambda params: params.datasets,
    variants=_build_variants,
    extra=True,
)
