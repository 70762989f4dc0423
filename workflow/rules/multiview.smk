"""RGB-D frames become a feature for each point, if `input.features` has multiview."""


rule frames:
    """Render RGB-D frames of the generated rooms."""
    input:
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        out_of_date=check_stamp("frames"),
    output:
        stamp=update("data/frames/stamp.json"),
    params:
        multiview=untracked(config["multiview"]),
    log:
        "logs/frames.log",
    benchmark:
        "logs/benchmarks/frames.tsv"
    threads: get_threads("frames")
    resources:
        **get_resources("frames"),
    shell:
        "vote2cap stage frames --cpus {resources.cpus_per_task} --log {log}"


rule enet:
    """Convert ENet's published weights, or train it on the frames."""
    input:
        raw=list_raw_files("enet"),
        scenes="data/scenes/manifest.json",
        frames=branch(is_enabled("frames"), "data/frames/stamp.json"),
        out_of_date=check_stamp("enet"),
    output:
        weights=update("data/enet/enet.safetensors"),
        stamp=update("data/enet/stamp.json"),
    params:
        enet=untracked(config["enet"]),
    log:
        "logs/enet.log",
    benchmark:
        "logs/benchmarks/enet.tsv"
    threads: get_threads("enet")
    resources:
        **get_resources("enet"),
    shell:
        "vote2cap stage enet --cpus {resources.cpus_per_task} --log {log}"


rule multiview_shard:
    """Write data/multiview/SCENE.zarr for each of a shard's scenes that is out of date."""
    input:
        raw=list_raw_files("multiview"),
        scenes="data/scenes/manifest.json",
        frames=branch(is_enabled("frames"), "data/frames/stamp.json"),
        enet=branch(is_enabled("enet"), "data/enet/enet.safetensors"),
        out_of_date=check_stamp("multiview"),
    output:
        temp(touch(".snakemake/shards/multiview-{shard}")),
    params:
        multiview=untracked(config["multiview"]),
    log:
        "logs/multiview/{shard}.log",
    benchmark:
        "logs/benchmarks/multiview/{shard}.tsv"
    threads: get_threads("multiview")
    resources:
        **get_resources("multiview"),
    shell:
        "vote2cap stage multiview --shard {wildcards.shard} --cpus {resources.cpus_per_task} "
        "--log {log}"


rule multiview:
    """List the fraction of each scene's points that the frames cover."""
    localrule: True
    input:
        shards=collect(".snakemake/shards/multiview-{shard}", shard=SHARDS),
        scenes="data/scenes/manifest.json",
        frames=branch(is_enabled("frames"), "data/frames/stamp.json"),
        enet=branch(is_enabled("enet"), "data/enet/enet.safetensors"),
        out_of_date=check_stamp("multiview"),
    output:
        manifest=update("data/multiview/manifest.json"),
        stamp=update("data/multiview/stamp.json"),
    log:
        "logs/multiview.log",
    benchmark:
        "logs/benchmarks/multiview.tsv"
    shell:
        "vote2cap stage multiview --cpus 1 --log {log}"
