"""Detection pretraining, then MLE and SCST for each caption set. A killed job resumes."""


rule pretrain:
    """Train the detector on every training scene."""
    input:
        scenes="data/scenes/manifest.json",
        multiview=branch(is_enabled("multiview"), "data/multiview/manifest.json"),
        out_of_date=check_stamp("pretrain"),
    output:
        weights=update("data/models/pretrain/model.safetensors"),
        config=update("data/models/pretrain/config.json"),
        stamp=update("data/models/pretrain/stamp.json"),
    params:
        input=untracked(config["input"]),
        detector=untracked(config["detector"]),
        pretrain=untracked(config["pretrain"]),
    log:
        "logs/pretrain.log",
    benchmark:
        "logs/benchmarks/pretrain.tsv"
    threads: get_threads("pretrain")
    resources:
        **get_resources("pretrain"),
    shell:
        "vote2cap stage pretrain --cpus {resources.cpus_per_task} --log {log}"


rule mle:
    """Train a captioner by maximum likelihood."""
    input:
        scenes="data/scenes/manifest.json",
        multiview=branch(is_enabled("multiview"), "data/multiview/manifest.json"),
        captions="data/annotations/{captions}/captions.parquet",
        detector=branch(is_enabled("pretrain"), "data/models/pretrain/model.safetensors"),
        out_of_date=check_stamp("mle_{captions}"),
    output:
        weights=update("data/models/{captions}/mle/model.safetensors"),
        config=update("data/models/{captions}/mle/config.json"),
        vocabulary=update("data/models/{captions}/mle/vocabulary.json"),
        stamp=update("data/models/{captions}/mle/stamp.json"),
    wildcard_constraints:
        captions=CAPTION_PATTERN,
    params:
        captioner=untracked(config["captioner"]),
        mle=untracked(config["mle"]),
    log:
        "logs/mle_{captions}.log",
    benchmark:
        "logs/benchmarks/mle_{captions}.tsv"
    threads: get_threads("mle")
    resources:
        **get_resources("mle"),
    shell:
        "vote2cap stage mle_{wildcards.captions} --cpus {resources.cpus_per_task} --log {log}"


rule scst:
    """Fine-tune the captioner by self-critical sequence training, with CIDEr-D as the reward."""
    input:
        scenes="data/scenes/manifest.json",
        multiview=branch(is_enabled("multiview"), "data/multiview/manifest.json"),
        captions="data/annotations/{captions}/captions.parquet",
        model="data/models/{captions}/mle/model.safetensors",
        out_of_date=check_stamp("scst_{captions}"),
    output:
        weights=update("data/models/{captions}/scst/model.safetensors"),
        config=update("data/models/{captions}/scst/config.json"),
        vocabulary=update("data/models/{captions}/scst/vocabulary.json"),
        stamp=update("data/models/{captions}/scst/stamp.json"),
    wildcard_constraints:
        captions=CAPTION_PATTERN,
    params:
        scst=untracked(config["scst"]),
    log:
        "logs/scst_{captions}.log",
    benchmark:
        "logs/benchmarks/scst_{captions}.tsv"
    threads: get_threads("scst")
    resources:
        **get_resources("scst"),
    shell:
        "vote2cap stage scst_{wildcards.captions} --cpus {resources.cpus_per_task} --log {log}"
