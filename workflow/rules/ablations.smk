"""`snakemake ablations`. A stage that several variants have in common is one job."""


rule variant:
    """Run a stage with a variant's settings. The result stays in its work directory."""
    input:
        lambda wildcards: pipeline.list_input_files(wildcards.stage, wildcards.settings),
    output:
        touch(".snakemake/variants/{stage}-{settings}"),
    log:
        "logs/ablations/{stage}-{settings}.log",
    threads: get_threads("mle", job_count=workflow.cores)
    resources:
        **get_resources("mle", job_count=workflow.cores),
    shell:
        "vote2cap stage {wildcards.stage} --settings {wildcards.settings} "
        "--cpus {resources.cpus_per_task} --log {log}"


rule ablations:
    """Tabulate each variant's scores over the seeds, and its difference from the baseline."""
    input:
        results=lambda wildcards: pipeline.list_input_files("ablations"),
        out_of_date=check_stamp("ablations"),
    output:
        page=report(update("data/ablations/report.html"), category="Ablations"),
        metrics=report(update("data/ablations/metrics.json"), category="Ablations"),
        stamp=update("data/ablations/stamp.json"),
    params:
        ablations=untracked(config["ablations"]),
    log:
        "logs/ablations.log",
    benchmark:
        "logs/benchmarks/ablations.tsv"
    threads: get_threads("ablations")
    resources:
        **get_resources("ablations"),
    shell:
        "vote2cap stage ablations --cpus {resources.cpus_per_task} --log {log}"
