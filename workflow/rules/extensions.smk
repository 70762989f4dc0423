"""Your own rules and stages, and a target for each caption set. See docs/workflow.md."""

for path in sorted(Path("workflow/custom").glob("*.smk")):

    include: path.absolute()


# A stage that you declare gets this rule, unless you have written one of its name.
CUSTOM_STAGES = [s for s in pipeline.plan.stages.values() if not has_rule(s.rule)]
CUSTOM_OUTPUTS = [
    pipeline.plan.list_output_files(stage.name)
    for stage in CUSTOM_STAGES
    if is_enabled(stage.name) and not stage.extra
]

for stage in CUSTOM_STAGES:

    rule:
        name:
            stage.name
        input:
            pipeline.list_input_files(stage.name),
            out_of_date=check_stamp(stage.name),
        output:
            [update(file) for file in pipeline.plan.list_output_files(stage.name)],
        params:
            stage=stage.name,
        log:
            f"logs/{stage.name}.log",
        benchmark:
            f"logs/benchmarks/{stage.name}.tsv"
        threads: get_threads(stage.rule)
        resources:
            **get_resources(stage.rule),
        shell:
            "vote2cap stage {params.stage} --cpus {resources.cpus_per_task} --log {log}"


# `snakemake mle_nr3d` runs the rule `mle` with the wildcard captions=nr3d.
for stage in pipeline.plan.stages.values():
    if stage.captions and stage not in CUSTOM_STAGES:

        rule:
            name:
                stage.name
            input:
                f"{stage.directory}/stamp.json",
