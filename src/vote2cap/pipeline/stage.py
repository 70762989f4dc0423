"""`Stage`, the declaration of a pipeline stage, and `Job`, the argument of its function."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from vote2cap.digests import Files
from vote2cap.errors import InputError
from vote2cap.pipeline.params import Params
from vote2cap.train.config import ComputeConfig
from vote2cap.utils.plugins import import_file

CAPTIONS = "{captions}"


class Size(NamedTuple):
    """A job's cluster resource request. Locally, `cpus` > 1 divides all CPUs among jobs."""

    cpus: int = 1
    gigabytes: int = 8
    hours: int = 1
    gpu: bool = False


TRAINING, PREDICTING = Size(12, 32, 8, gpu=True), Size(4, 16, 1, gpu=True)


@dataclass(frozen=True)
class Stage:
    """The declaration of a pipeline stage: its function, inputs, outputs and resources.

    If `directory` contains `{captions}`, it expands to one stage per caption set, named NAME_SET.
    """

    name: str
    run: Callable[..., None]  # takes a Job, and each setting by its key, with _ for dots
    directory: str  # its one output
    makes: tuple[str, ...] | Callable[[Params], Iterable[str]] = ()  # the main files there
    needs: tuple[str, ...] = ()  # other stages; disabled ones are left out
    settings: tuple[str, ...] = ()  # dotted keys of params.yaml, or `data` for the data set
    reads: Callable[[Params, str], Mapping[str, Files]] = lambda params, captions: {}
    when: Callable[[Params], object] = lambda params: True
    version: int = 1  # raise it when the same settings and inputs give another output
    trains: bool = False  # then a change in the package never reruns it without being asked
    extra: bool = False  # outside `all`
    size: Size = Size()
    batch_size: str = ""  # the key of its batch size, if several ranks can share a batch
    sharded: bool = False  # it has a store for each scene, and updates these in place
    # Other parameters by label, each with the stages whose results under them are inputs too.
    variants: Callable[[Params], Mapping[str, tuple[Params, list[str]]]] = lambda params: {}
    captions: str = ""  # set by `expand`

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").partition("\n")[0]

    @property
    def rule(self) -> str:
        """The Snakemake rule name: `name` without the caption set suffix."""
        return self.name.removesuffix(f"_{self.captions}")

    def list_main_files(self, params: Params) -> list[str]:
        return list(self.makes(params) if callable(self.makes) else self.makes)

    def expand(self, caption_sets: Iterable[str]) -> list["Stage"]:
        """Return a stage for each of `caption_sets`, or one stage with `needs` expanded."""

        def expand_needs(sets: Iterable[str]) -> tuple[str, ...]:
            groups = ([n.replace(CAPTIONS, s) for s in sets] if CAPTIONS in n else [n]
                      for n in self.needs)  # fmt: skip
            return tuple(name for names in groups for name in names)

        if CAPTIONS not in self.directory:
            return [replace(self, needs=expand_needs(caption_sets))]
        return [
            replace(self, name=f"{self.name}_{s}", directory=self.directory.replace(CAPTIONS, s),
                    needs=expand_needs([s]), captions=s)
            for s in caption_sets
        ]  # fmt: skip


@dataclass(frozen=True)
class Job:
    name: str
    captions: str  # its caption set, if it runs for each
    out: Path  # write the result here
    work: Path  # survives a crash
    inputs: Mapping[str, Path]  # the results that it needs, by stage
    compute: ComputeConfig
    origin: dict[str, Any]  # written to origin.json, unless the job writes that itself
    own_code: Path | None  # the project's root, if the settings behind the job name Python files
    # For a sharded stage: the digests of its code, of its inputs and of its raw files.
    code: str
    made_from: Mapping[str, str]
    raw: Mapping[str, str]
    missing_raw: frozenset[str]  # groups of raw files of which some were deleted
    shard: int | None
    # The job adds to these two.
    parts: dict[str, str] = field(default_factory=dict)  # the digest of each store's sources
    missing_programs: set[str] = field(default_factory=set)  # they would complete the result


def load_stages(project: Path = Path()) -> list[Stage]:
    """Import the stages declared in `vote2cap.stages` and in the project's `workflow/stages/`."""
    package = import_module("vote2cap.stages")
    names = [module.name for module in pkgutil.iter_modules(package.__path__, "vote2cap.stages.")]
    modules = list(map(import_module, names))
    for file in sorted(project.glob("workflow/stages/*.py")):
        modules.append(import_file(project, file.relative_to(project)))
    members = {id(member): member for module in modules for member in vars(module).values()}
    return [member for member in members.values() if isinstance(member, Stage)]


def expand_stages(stages: list[Stage], caption_sets: Iterable[str]) -> dict[str, Stage]:
    """Return `stages` expanded over `caption_sets`, by name and in topological order."""
    by_name: dict[str, Stage] = {}
    for stage in (expanded for declared in stages for expanded in declared.expand(caption_sets)):
        if by_name.setdefault(stage.name, stage) is not stage:
            raise InputError(f"duplicate stage name {stage.name!r}")
    order = list(TopologicalSorter({n: s.needs for n, s in by_name.items()}).static_order())
    if unknown := [name for name in order if name not in by_name]:
        raise InputError(
            f"unknown stage {unknown[0]!r} in `needs`; expected one of {list(by_name)}"
        )
    return {name: by_name[name] for name in order}
