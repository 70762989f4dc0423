"""Predictions are saved first, so that scoring and the report need no model."""


rule detect:
    """Predict boxes for the validation scenes."""
    input:
        scenes="data/scenes/manifest.json",
        multiview=branch(is_enabled("multiview"), "data/multiview/manifest.json"),
        detector=branch(is_enabled("pretrain"), "data/models/pretrain/model.safetensors"),
        out_of_date=check_stamp("detect"),
    output:
        detections=update(f"data/predictions/detection/{DETECTIONS}"),
        stamp=update("data/predictions/detection/stamp.json"),
    params:
        evaluation=untracked(config["evaluation"]),
    log:
        "logs/detect.log",
    benchmark:
        "logs/benchmarks/detect.tsv"
    threads: get_threads("detect")
    resources:
        **get_resources("detect"),
    shell:
        "vote2cap stage detect --cpus {resources.cpus_per_task} --log {log}"


rule describe:
    """Predict boxes and captions for the validation scenes, and ground their references."""
    input:
        scenes="data/scenes/manifest.json",
        multiview=branch(is_enabled("multiview"), "data/multiview/manifest.json"),
        captions="data/annotations/{captions}/captions.parquet",
        mle=branch(TRAINS_MLE, "data/models/{captions}/mle/model.safetensors"),
        scst=branch(TRAINS_SCST, "data/models/{captions}/scst/model.safetensors"),
        out_of_date=check_stamp("describe_{captions}"),
    output:
        predictions=update(f"data/predictions/{{captions}}/{CAPTIONS}"),
        stamp=update("data/predictions/{captions}/stamp.json"),
    wildcard_constraints:
        captions=CAPTION_PATTERN,
    params:
        evaluation=untracked(config["evaluation"]),
    log:
        "logs/describe_{captions}.log",
    benchmark:
        "logs/benchmarks/describe_{captions}.tsv"
    threads: get_threads("describe")
    resources:
        **get_resources("describe"),
    shell:
        "vote2cap stage describe_{wildcards.captions} --cpus {resources.cpus_per_task} --log {log}"


rule score:
    """Compute detection and caption scores, with a baseline and confidence intervals."""
    input:
        scenes="data/scenes/manifest.json",
        captions=collect("data/annotations/{name}/captions.parquet", name=CAPTION_SETS),
        detections=f"data/predictions/detection/{DETECTIONS}",
        predictions=collect("data/predictions/{name}/{file}", name=CAPTION_SETS, file=CAPTIONS),
        out_of_date=check_stamp("score"),
    output:
        metrics=update("data/scores/metrics.json"),
        stamp=update("data/scores/stamp.json"),
    log:
        "logs/score.log",
    benchmark:
        "logs/benchmarks/score.tsv"
    threads: get_threads("score")
    resources:
        **get_resources("score"),
    shell:
        "vote2cap stage score --cpus {resources.cpus_per_task} --log {log}"


rule report:
    """Write a page with the scores, training curves and examples."""
    input:
        scenes="data/scenes/manifest.json",
        captions=collect("data/annotations/{name}/captions.parquet", name=CAPTION_SETS),
        detector=branch(is_enabled("pretrain"), "data/models/pretrain/model.safetensors"),
        mle=branch(
            TRAINS_MLE, collect("data/models/{name}/mle/model.safetensors", name=CAPTION_SETS)
        ),
        scst=branch(
            TRAINS_SCST, collect("data/models/{name}/scst/model.safetensors", name=CAPTION_SETS)
        ),
        detections=f"data/predictions/detection/{DETECTIONS}",
        predictions=collect("data/predictions/{name}/{file}", name=CAPTION_SETS, file=CAPTIONS),
        scores="data/scores/metrics.json",
        out_of_date=check_stamp("report"),
    output:
        page=report(update("data/results/report.html"), category="Results"),
        metrics=report(update("data/results/metrics.json"), category="Results"),
        stamp=update("data/results/stamp.json"),
    log:
        "logs/report.log",
    benchmark:
        "logs/benchmarks/report.tsv"
    threads: get_threads("report")
    resources:
        **get_resources("report"),
    shell:
        "vote2cap stage report --cpus {resources.cpus_per_task} --log {log}"


rule submission:
    """Describe the test split for the Scan2Cap online benchmark. Not part of `all`."""
    input:
        raw=list_raw_files("submission"),
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        enet=branch(is_enabled("enet"), "data/enet/enet.safetensors"),
        mle=branch(
            TRAINS_MLE, collect("data/models/{name}/mle/model.safetensors", name=CAPTION_SETS)
        ),
        scst=branch(
            TRAINS_SCST, collect("data/models/{name}/scst/model.safetensors", name=CAPTION_SETS)
        ),
        out_of_date=check_stamp("submission"),
    output:
        archive=update("data/submission/submission.zip"),
        stamp=update("data/submission/stamp.json"),
    params:
        evaluation=untracked(config["evaluation"]),
    log:
        "logs/submission.log",
    benchmark:
        "logs/benchmarks/submission.tsv"
    threads: get_threads("submission")
    resources:
        **get_resources("submission"),
    shell:
        "vote2cap stage submission --cpus {resources.cpus_per_task} --log {log}"
