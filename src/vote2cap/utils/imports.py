"""Lazy imports of a package's members, and imports of optional libraries."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from vote2cap.errors import InputError


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise InputError naming the pip `extra` that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"the module {error.name} is not installed; install vote2cap's `{extra}` extra: "
            f"run pip install '.[{extra}]' in its source directory"
        ) from None


def import_member(package: str, name: str, submodule: str | None = None) -> Any:
    """Return the attribute `name` of `package.submodule`, or else the module `package.name`."""
    if submodule:
        return getattr(import_module(f"{package}.{submodule}"), name)
    if name.startswith("_") or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}")
