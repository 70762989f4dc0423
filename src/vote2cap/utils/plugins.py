"""Plugins: classes and functions in a user's Python files, referenced as FILE.py:Name."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from vote2cap.errors import InputError
from vote2cap.utils.config import Settings

_PACKAGE = "vote2cap_own_code"


class _ImportState(NamedTuple):
    directories: tuple[Path, Path]  # on sys.path: the file's directory and the root
    modules_before: set[str]


_active: _ImportState | None = None


@dataclass(frozen=True)
class PluginSpec(Settings):
    """A plugin in params.yaml: `{use: FILE.py:Name, options: {...}}` or `FILE.py:Name`."""

    use: str
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(\w[\w-]*/)*\w[\w-]*\.py:\w+", self.use):
            raise ValueError(f"expected FILE.py:Name with a file in the project, not {self.use!r}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> Any:
        from pydantic_core.core_schema import no_info_before_validator_function

        def expand_shorthand(value: object) -> object:
            return {"use": value} if isinstance(value, str) else value

        # The wrapper takes over the schema's `ref`, which other fields of this type refer to.
        fields = dict(handler.resolve_ref_schema(handler(source)))
        return no_info_before_validator_function(expand_shorthand, fields, ref=fields.pop("ref"))

    @property
    def file(self) -> Path:
        return Path(self.use.partition(":")[0])

    def instantiate(self, root: Path, *arguments: object) -> Any:
        """Import `file`, relative to `root`, and call the plugin with `arguments` and `options`."""
        from inspect import signature

        factory = get_callable(import_file(root, self.file), self.use.partition(":")[2])
        try:
            signature(factory).bind(*arguments, **self.options)
        except TypeError as error:
            raise InputError(f"{self.use}: {error}") from None
        return factory(*arguments, **self.options)


def find_plugin_specs(value: object) -> list[PluginSpec]:
    """Return every PluginSpec in a config or dictionary, recursively."""
    if isinstance(value, PluginSpec):
        return [value]
    if isinstance(value, Settings):
        value = vars(value)
    children = value.values() if isinstance(value, dict) else ()
    return [spec for child in children for spec in find_plugin_specs(child)]


def import_callable(module: str, name: str) -> Any:
    return get_callable(import_by_name(module), name)


def import_file(root: Path, file: Path) -> ModuleType:
    """Import `root / file`, which may import from `root`, from its directory, or relatively."""
    if not (root / file).is_file():
        raise InputError(f"{root / file}: no such file")
    _activate_directory(root.absolute(), (root / file).absolute().parent)
    # Cached bytecode would pollute a model's directory, and can miss an edit within one second.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return import_by_name(f"{_PACKAGE}.{file.stem}")
    finally:
        sys.dont_write_bytecode = previous


def unload_modules() -> None:
    """Unload the modules that `import_file` imported, so that the next call executes them again."""
    global _active
    if _active is None:
        return
    stale_names = []
    for name in sys.modules.keys() - _active.modules_before:
        module, top_level = sys.modules[name], name.partition(".")[0]
        # Match by top-level name, because a virtual environment may also be under the root.
        prefixes = tuple(f"{base / top_level}{end}" for base in _active.directories for end in "./")
        if top_level == _PACKAGE or _get_location(module).startswith(prefixes):
            stale_names.append(name)
    for name in stale_names:
        del sys.modules[name]
    for directory in _active.directories:
        with suppress(ValueError):
            sys.path.remove(str(directory))
    _active = None


def _activate_directory(root: Path, directory: Path) -> None:
    """Put `directory` and `root` on sys.path, unloading the modules of the previous directory.

    Two saved models may contain files with the same name.
    """
    global _active
    if _active and _active.directories == (directory, root):
        return
    unload_modules()
    _active = _ImportState((directory, root), set(sys.modules))
    sys.modules[_PACKAGE] = package = ModuleType(_PACKAGE)
    package.__path__ = [str(directory)]
    sys.path[:0] = [str(directory), str(root)]
    invalidate_caches()


def _get_location(module: object) -> str:
    """Return a module's file, or a namespace package's directory with a trailing slash."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if spec is None:
        return ""
    return spec.origin or "".join(f"{path}/" for path in spec.submodule_search_locations or ())


def import_by_name(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{module.removeprefix(f'{_PACKAGE}.')}: cannot import {error.name}"
        ) from None
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None


def get_callable(module: ModuleType, name: str) -> Any:
    if not callable(getattr(module, name, None)):
        raise InputError(f"{module.__file__} has no class or function {name}")
    return getattr(module, name)
