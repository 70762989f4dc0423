"""The interface between the rules in `workflow/` and the package, on Snakemake's public API."""

import json
import math
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from snakemake.io import ancient
from snakemake.utils import available_cpu_count

from vote2cap.errors import InputError
from vote2cap.files import atomic_write, copy_directory, read_text
from vote2cap.pipeline import freshness
from vote2cap.pipeline.dvc_file import UPGRADE_HINT, check_project
from vote2cap.pipeline.paths import lock_pipeline
from vote2cap.pipeline.plan import RUN_SETTINGS, Plan, read_run_settings
from vote2cap.pipeline.stamps import STAMP
from vote2cap.pipeline.work import back_up_output
from vote2cap.utils.config import flatten_settings
from vote2cap.utils.gc_tuning import tune_garbage_collector
from vote2cap.utils.progress import console

VERSION = 3  # of the interface between this file and the rules
_TRIGGERS, _VARIANTS = Path(".snakemake/out_of_date"), Path(".snakemake/variants")
_CLOCK_RESOLUTION = 2  # seconds, of the coarsest file systems
InputFunction = Callable[[Any], list[str]]


class Rules:
    def __init__(self, cores: int, config: Any = None, *, version: int = 1) -> None:
        """Load and validate the project, and add the sections that params.yaml omits to `config`.

        `cores` may exceed the CPU count. `version` is the Snakefile's interface version.
        """
        tune_garbage_collector()
        with _exit_on_input_error():
            if version != VERSION:
                raise InputError(
                    f"Snakefile has version={version}, expected {VERSION}; {UPGRADE_HINT}"
                )
            self.plan = Plan()
            check_project(self.plan)
            _check_overrides(config, asdict(self.plan.params))
        for section, values in asdict(self.plan.params).items():
            config.setdefault(section, values)
        self.stale_stages: list[str] = []
        self._cores, self._cpus = cores, min(cores, available_cpu_count())
        self.on_cluster = bool(config.get("cluster"))
        self._synchronized, self._lock = set[tuple[Plan, str]](), ExitStack()
        self._backups: dict[str, Path | None] = {}
        # The commands must find this environment's `vote2cap`, also if it is not activated.
        command = Path(sys.executable).with_name("vote2cap")
        if command.exists() and shutil.which(command.name) != str(command):
            os.environ["PATH"] = f"{command.parent}{os.pathsep}{os.environ['PATH']}"
        # These exist from the start, as Snakemake lists a directory only once.
        for directory in (_TRIGGERS, _VARIANTS):
            directory.mkdir(parents=True, exist_ok=True)
        for name in self.plan.stages:
            (_TRIGGERS / name).open("a").close()

    def check_stamp(self, pattern: str) -> InputFunction:
        """Return a Snakemake input function that triggers stage `pattern` if its stamp is stale."""

        def get_trigger(wildcards: Any) -> list[str]:
            name = pattern.format(**wildcards)
            with _exit_on_input_error():
                if not read_run_settings():  # or this is a cluster's job, and the run is planned
                    self._synchronize_mtimes(name)
            trigger = str(_TRIGGERS / name)
            return [trigger if name in self.stale_stages else ancient(trigger)]

        return get_trigger

    def list_raw_files(self, pattern: str) -> InputFunction:
        """Return a Snakemake input function for the raw files of stage `pattern`.

        It lists the first existing file of each group (a scene or a split file).
        """

        def get_files(wildcards: Any) -> list[str]:
            with _exit_on_input_error():
                groups = self.plan.list_raw_files(pattern.format(**wildcards)) or {}
            names = list(groups)
            if "shard" in dict(wildcards.items()):
                stores = [name for name in names if name.endswith(".zarr")]
                names = stores[int(wildcards.shard) :: self.plan.params.compute.shards]
            paths = (next(filter(os.path.exists, groups[name].paths), None) for name in names)
            files = [Path(path) for path in dict.fromkeys(paths) if path]
            # Snakemake fails a job whose input is dated in the future, even an ancient one.
            files = [file for file in files if file.stat().st_mtime <= time.time()]
            return [ancient(str(file).removeprefix(f"{Path.cwd()}/")) for file in files]

        return get_files

    def list_input_files(self, name: str, settings: str = "") -> list[str]:
        """Return the input files of stage `name`, or of its variant with the digest `settings`."""
        files = []
        with _exit_on_input_error():
            plan = self.plan.select_variant(name, settings) if settings else self.plan
            for owner, other in dict.fromkeys(plan.get_inputs(name).values()):
                files += _list_outputs(owner, other)
        return files

    def get_threads(self, rule: str, job_count: int = 0) -> int:
        """Return the Snakemake `threads` of `rule`, scaled to avoid CPU oversubscription."""
        cpus = int(self.get_resources(rule, job_count)["cpus_per_task"])
        return 1 if self.on_cluster else math.ceil(cpus * self._cores / self._cpus)

    def get_resources(self, rule: str, job_count: int = 0) -> dict[str, int | str]:
        """Return the Snakemake `resources` of `rule`, given `job_count` concurrent jobs."""
        params, stages = self.plan.params, {s.name: s for s in self.plan.declared_stages}
        stage, compute = stages[rule], params.compute
        visible = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        has_gpu = {"cpu": False, "cuda": True, "auto": visible or self.on_cluster}[compute.device]
        size, (nodes, processes) = stage.size, self.plan.count_ranks(stage)
        resources: dict[str, int | str] = {"mem_mb": 1000 * size.gigabytes}
        resources |= {"runtime": 60 * size.hours, "cpus_per_task": size.cpus}
        if self.on_cluster:
            if has_gpu and size.gpu:  # without tasks_per_gpu, --ntasks-per-gpu contradicts the rest
                resources |= {"gres": f"gpu:{processes}", "tasks_per_gpu": 0}
            if nodes > 1:  # with `mpi`, the executor leaves it to the job to call srun
                resources |= {"nodes": nodes, "tasks": nodes, "mpi": "srun"}
            return resources
        # On a CPU, running jobs side by side is faster than sharing each step among threads.
        if has_gpu or compute.processes > 1:
            job_count = 1
        elif not job_count:
            job_count = compute.shards if stage.sharded else len(stage.expand(params.datasets))
        if size.cpus > 1:
            resources["cpus_per_task"] = max(self._cpus // max(job_count, 1), 1)
        if has_gpu and size.gpu:
            resources["gpu"] = 1  # one unit stands for all GPUs, so that jobs take turns
        return resources

    def start(self, check: Callable[[Plan], None]) -> None:
        """Acquire the run lock, call `check(plan)`, and export the settings digests to the jobs."""
        plan = self.plan
        with _exit_on_input_error():
            self._lock.enter_context(lock_pipeline())
            check(plan)
            for name in self.stale_stages:
                plan.digest_raw_files(name)  # once here, and not in every shard
            for name, stage in plan.stages.items():
                if self.on_cluster and (plan, name) in self._synchronized and not stage.sharded:
                    self._backups[name] = back_up_output(plan, name)
        settings = {name: plan.digest_settings(name) for name in plan.stages}
        os.environ[RUN_SETTINGS] = json.dumps({str(Path.cwd()): settings})

    def restore_outputs(self) -> None:
        """Restore the outputs of failed cluster jobs, which Snakemake deletes despite `update`."""
        for name, backup in self._backups.items():
            directory = self.plan.get_directory(name)
            if backup and not (directory / STAMP).exists():
                copy_directory(backup, directory)

    def _synchronize_mtimes(self, target: str) -> None:
        """Set the output mtimes of `target` and its dependencies to match their stamps.

        Snakemake schedules jobs by mtime, which DVC and git do not preserve.
        """
        if (self.plan, target) in self._synchronized:
            return
        jobs = [(self.plan, target)]
        if self.plan.is_enabled(target):
            jobs = list(self.plan.iterate_jobs([target]))
            freshness.check_retraining_confirmed(jobs)
        elif not self.plan.read_output_stamp(target):
            raise InputError(f"params.yaml disables {target}, which has no existing output")
        for plan, name in (job for job in jobs if job not in self._synchronized):
            self._synchronized.add((plan, name))
            outputs = list(map(Path, _list_outputs(plan, name)))
            # Snakemake reruns a target rule that lacks its benchmark, as after `dvc pull`.
            marker = outputs[0] if plan.is_variant else Path(f"logs/benchmarks/{name}.tsv")
            outputs = list(filter(Path.is_file, dict.fromkeys([*outputs, marker])))
            for output in outputs:
                _detach_from_cache(output)
            if not plan.is_enabled(name) or freshness.find_result(plan, name):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.open("a").close()
                inputs = (f for job in plan.get_inputs(name).values() for f in _list_outputs(*job))
                _touch_outputs([*outputs, marker], filter(Path.exists, map(Path, inputs)))
            elif plan.is_variant:
                marker.unlink(missing_ok=True)
            else:
                self._mark_stale(name, outputs)

    def _mark_stale(self, name: str, outputs: list[Path]) -> None:
        reason, trigger = freshness.get_stale_reason(self.plan, name), _TRIGGERS / name
        self.plan.list_raw_files(name)  # reports missing data before any job starts
        self.stale_stages.append(name)
        # Snakemake ignores a newer input whose checksum it has recorded, so the time is in it too.
        trigger.write_text(f"{reason}\n{time.time()}\n", encoding="utf-8")
        earlier = trigger.stat().st_mtime - _CLOCK_RESOLUTION
        for output in (output for output in outputs if output.stat().st_mtime > earlier):
            os.utime(output, (earlier, earlier))
        if self.plan.read_output_stamp(name) and not reason.startswith(freshness.STALE_INPUT):
            console.print(f"{name} is out of date: {reason}")


def _list_outputs(plan: Plan, name: str) -> list[str]:
    """Return the paths that Snakemake tracks as the outputs of stage `name`.

    For a variant this is one flag file, because its result directory depends on its stamp.
    """
    if plan.is_variant:
        return [f"{_VARIANTS}/{name}-{plan.digest_settings(name)}"]
    return plan.list_output_files(name)


def _detach_from_cache(output: Path) -> None:
    """Replace `output` with a writable copy if it is a read-only link into DVC's cache.

    Snakemake rejects such a hard link, and would write through a symbolic link.
    """
    status = output.stat()
    if not status.st_mode & stat.S_IWUSR:
        with atomic_write(output) as copy:
            shutil.copyfile(output, copy)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _touch_outputs(outputs: list[Path], inputs: Iterable[Path]) -> None:
    """Touch each of `outputs` that is older than any of `inputs` or has a future mtime."""
    input_time = max((file.stat().st_mtime for file in inputs), default=0)
    for output in outputs:
        if not input_time <= output.stat().st_mtime <= time.time():
            output.touch()


def _check_overrides(config: Mapping[str, Any], sections: Mapping[str, Any]) -> None:
    """Raise InputError if `config` overrides a key of `sections` or sets an unused key."""
    stored = flatten_settings(yaml.safe_load(read_text(Path("params.yaml"))))
    rule_files = [
        *Path().glob("Snakefile"),
        *Path().glob("*.smk"),
        *Path("workflow").rglob("*.smk"),
    ]
    for key, value in flatten_settings(config).items():
        section = key.partition(".")[0]
        if section in sections and (key not in stored or stored[key] != value):
            raise InputError(
                f"--config and --configfile cannot set {key}, as DVC and the jobs read only "
                f"params.yaml. Edit that file, or run `dvc exp run -S {key}={value}`"
            )
        is_known = section in (*sections, "cluster")
        if not is_known and not any(section in read_text(file) for file in rule_files):
            raise InputError(f"--config or --configfile sets {key}, which no rule reads")


@contextmanager
def _exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")
