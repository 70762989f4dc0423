"""`snakemake vlm`: train a model that answers questions, and score it on every task."""


rule vlm_data:
    """Collect every task's questions, and prepare scenes from splats and ScanNet++."""
    input:
        raw=list_raw_files("vlm_data"),
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        scenes="data/scenes/manifest.json",
        captions=collect("data/annotations/{name}/captions.parquet", name=CAPTION_SETS),
        out_of_date=check_stamp("vlm_data"),
    output:
        questions=update("data/vlm/data/questions.parquet"),
        stamp=update("data/vlm/data/stamp.json"),
    params:
        data=untracked(config["vlm"]["data"]),
    log:
        "logs/vlm_data.log",
    benchmark:
        "logs/benchmarks/vlm_data.tsv"
    threads: get_threads("vlm_data")
    resources:
        **get_resources("vlm_data"),
    shell:
        "vote2cap stage vlm_data --cpus {resources.cpus_per_task} --log {log}"


rule vlm_train:
    """Train a bridge from the pretrained detector to a frozen language model."""
    input:
        scenes="data/scenes/manifest.json",
        detector=branch(is_enabled("pretrain"), "data/models/pretrain/model.safetensors"),
        questions="data/vlm/data/questions.parquet",
        out_of_date=check_stamp("vlm_train"),
    output:
        weights=update("data/vlm/model/bridge.safetensors"),
        stamp=update("data/vlm/model/stamp.json"),
    params:
        bridge=untracked(config["vlm"]["bridge"]),
        training=untracked(config["vlm"]["training"]),
    log:
        "logs/vlm_train.log",
    benchmark:
        "logs/benchmarks/vlm_train.tsv"
    threads: get_threads("vlm_train")
    resources:
        **get_resources("vlm_train"),
    shell:
        "vote2cap stage vlm_train --cpus {resources.cpus_per_task} --log {log}"


rule vlm_answers:
    """Answer the validation questions, also about another room as a blind control."""
    input:
        scenes="data/scenes/manifest.json",
        questions="data/vlm/data/questions.parquet",
        model="data/vlm/model/bridge.safetensors",
        out_of_date=check_stamp("vlm_answers"),
    output:
        model=update("data/vlm/answers/model.jsonl"),
        blind=update("data/vlm/answers/blind.jsonl"),
        stamp=update("data/vlm/answers/stamp.json"),
    log:
        "logs/vlm_answers.log",
    benchmark:
        "logs/benchmarks/vlm_answers.tsv"
    threads: get_threads("vlm_answers")
    resources:
        **get_resources("vlm_answers"),
    shell:
        "vote2cap stage vlm_answers --cpus {resources.cpus_per_task} --log {log}"


rule vlm_score:
    """Score both sets of answers."""
    input:
        scenes="data/scenes/manifest.json",
        questions="data/vlm/data/questions.parquet",
        model="data/vlm/answers/model.jsonl",
        blind="data/vlm/answers/blind.jsonl",
        out_of_date=check_stamp("vlm_score"),
    output:
        metrics=report(update("data/vlm/scores/metrics.json"), category="Vision-language tasks"),
        stamp=update("data/vlm/scores/stamp.json"),
    params:
        scoring=untracked(config["vlm"]["scoring"]),
    log:
        "logs/vlm_score.log",
    benchmark:
        "logs/benchmarks/vlm_score.tsv"
    threads: get_threads("vlm_score")
    resources:
        **get_resources("vlm_score"),
    shell:
        "vote2cap stage vlm_score --cpus {resources.cpus_per_task} --log {log}"


rule vlm:
    """Write a page with the scores of every task."""
    input:
        scores="data/vlm/scores/metrics.json",
        out_of_date=check_stamp("vlm"),
    output:
        page=report(update("data/vlm/results/report.html"), category="Vision-language tasks"),
        stamp=update("data/vlm/results/stamp.json"),
    log:
        "logs/vlm.log",
    benchmark:
        "logs/benchmarks/vlm.tsv"
    threads: get_threads("vlm")
    resources:
        **get_resources("vlm"),
    shell:
        "vote2cap stage vlm --cpus {resources.cpus_per_task} --log {log}"
