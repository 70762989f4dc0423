"""Vote2Cap-DETR from raw scans to scores: `snakemake --cores 8 all`.

params.yaml holds the settings, and data/README.md describes the outputs. `snakemake --list-rules`
says what each rule does, and `snakemake -n -p` shows its files and its command.
"""

from vote2cap.cli.outcome import print_outcome
from vote2cap.pipeline.terminal import hide_routine_messages
from vote2cap.project.checks import check_before_running


# It comes first, as it validates params.yaml and rejects overrides of it.
include: "workflow/rules/common.smk"


configfile: "params.yaml"


include: "workflow/rules/data.smk"
include: "workflow/rules/annotations.smk"
include: "workflow/rules/multiview.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/ablations.smk"
include: "workflow/rules/vlm.smk"
include: "workflow/rules/extensions.smk"


rule all:
    """Every stage but the extras: ablations, submission and vlm."""
    default_target: True
    input:
        "data/results/report.html",
        CUSTOM_OUTPUTS,


onstart:
    pipeline.start(check_before_running)
    if not pipeline.on_cluster:
        hide_routine_messages(logger)


onerror:
    pipeline.restore_outputs()


onsuccess:
    print_outcome(map(pipeline.plan.get_directory, pipeline.stale_stages))
