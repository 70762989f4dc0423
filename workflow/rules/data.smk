"""Raw meshes become zarr point clouds with boxes."""


rule rooms:
    """Generate rooms and their captions in ScanNet's raw formats, if `source` is generated."""
    input:
        raw=list_raw_files("rooms"),
        out_of_date=check_stamp("rooms"),
    output:
        train=update("data/generated/scannetv2_train.txt"),
        val=update("data/generated/scannetv2_val.txt"),
        stamp=update("data/generated/stamp.json"),
    params:
        rooms=untracked(config["rooms"]),
    log:
        "logs/rooms.log",
    benchmark:
        "logs/benchmarks/rooms.tsv"
    threads: get_threads("rooms")
    resources:
        **get_resources("rooms"),
    shell:
        "vote2cap stage rooms --cpus {resources.cpus_per_task} --log {log}"


rule scenes_shard:
    """Write data/scenes/SCENE.zarr for each of a shard's scenes that is out of date."""
    input:
        raw=list_raw_files("scenes"),
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        out_of_date=check_stamp("scenes"),
    output:
        temp(touch(".snakemake/shards/scenes-{shard}")),
    params:
        scenes=untracked(config["scenes"]),
    log:
        "logs/scenes/{shard}.log",
    benchmark:
        "logs/benchmarks/scenes/{shard}.tsv"
    threads: get_threads("scenes")
    resources:
        **get_resources("scenes"),
    shell:
        "vote2cap stage scenes --shard {wildcards.shard} --cpus {resources.cpus_per_task} "
        "--log {log}"


rule scenes:
    """List the prepared scenes with their splits and classes."""
    localrule: True
    input:
        shards=collect(".snakemake/shards/scenes-{shard}", shard=SHARDS),
        rooms=branch(is_enabled("rooms"), "data/generated/scannetv2_train.txt"),
        out_of_date=check_stamp("scenes"),
    output:
        manifest=update("data/scenes/manifest.json"),
        stamp=update("data/scenes/stamp.json"),
    log:
        "logs/scenes.log",
    benchmark:
        "logs/benchmarks/scenes.tsv"
    shell:
        "vote2cap stage scenes --cpus 1 --log {log}"
