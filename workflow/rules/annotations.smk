"""ScanRefer, Nr3D or your own captions become one table format."""


rule annotations:
    """Collect a caption set's captions, and the vocabulary of its training split."""
    input:
        raw=list_raw_files("annotations_{captions}"),
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        out_of_date=check_stamp("annotations_{captions}"),
    output:
        captions=update("data/annotations/{captions}/captions.parquet"),
        vocabulary=update("data/annotations/{captions}/vocabulary.json"),
        stamp=update("data/annotations/{captions}/stamp.json"),
    wildcard_constraints:
        captions=CAPTION_PATTERN,
    log:
        "logs/annotations_{captions}.log",
    benchmark:
        "logs/benchmarks/annotations_{captions}.tsv"
    threads: get_threads("annotations")
    resources:
        **get_resources("annotations"),
    shell:
        "vote2cap stage annotations_{wildcards.captions} --cpus {resources.cpus_per_task} --log {log}"
