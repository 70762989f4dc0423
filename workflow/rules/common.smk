"""What keeps Snakemake in step with the stamps that DVC shares. See docs/workflow.md.

A result's stamp.json decides whether it is up to date, and a job whose result is up to date does
nothing. So each of vote2cap's rules has these two features, which your own rules do not need:

- `check_stamp(STAGE)` is an input that is newer than the outputs if the stamp is out of date.
  The file holds the reason.
- `update(...)` keeps Snakemake from deleting an output before the job has a new one.
"""

import re

from vote2cap.pipeline.rules import Rules

pipeline = Rules(workflow.cores, config, version=3)

check_stamp = pipeline.check_stamp
list_raw_files = pipeline.list_raw_files
is_enabled = pipeline.plan.is_enabled
# From the `size` that a stage declares. A profile's `set-resources` overrides them.
get_threads = pipeline.get_threads
get_resources = pipeline.get_resources

CAPTION_SETS = list(pipeline.plan.params.datasets)
CAPTION_PATTERN = "|".join(map(re.escape, CAPTION_SETS)) or "(?!)"
SHARDS = range(pipeline.plan.params.compute.shards)
# Each is one file name: that of the detector's predictions, and of the last captioner's.
DETECTIONS = pipeline.plan.get_stage("detect").list_main_files(pipeline.plan.params)[0]
CAPTIONS = f"{pipeline.plan.params.captioning_stages[-1]}.json"
TRAINS_MLE = "mle" in pipeline.plan.params.captioning_stages
TRAINS_SCST = "scst" in pipeline.plan.params.captioning_stages


def has_rule(name):
    """Return whether a rule of this name has been defined so far."""
    try:
        return hasattr(rules, name)
    except WorkflowError:
        return False


def untracked(section):
    """Make a param of `section` that is left to the stamp to compare.

    Snakemake compares params with its own last run, so after `dvc checkout` it would start jobs
    whose results are up to date. It does not compare a param that is a function of `input`.
    """
    return lambda wildcards, input: section
