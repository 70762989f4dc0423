"""The base class of config dataclasses, and their validation.

Configs are standard dataclasses, so that the model depends only on torch. `parse_config` validates
them with pydantic.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, field
from difflib import get_close_matches
from functools import cache
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from vote2cap.errors import InputError

T = TypeVar("T")
KeyPath = tuple[str, ...]  # the enclosing sections, then the key


class Settings:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}
    # Keys added since an earlier release. At their defaults, its results stay up to date.
    ADDED: ClassVar[tuple[str, ...]] = ()

    def is_unused(self, key: str) -> bool:
        """Return whether `key` (a field or a dotted path) is excluded from stages' cache keys."""
        get_value = attrgetter(key)
        return key.partition(".")[0] in self.ADDED and get_value(self) == get_value(type(self))

    def get_cache_key_values(self) -> dict[str, Any]:
        """Return the values that are part of a stage's cache key, as nested dictionaries."""
        values = {k: v for k, v in asdict(self).items() if not self.is_unused(k)}  # type: ignore[call-overload]
        sections = [key for key in values if isinstance(getattr(self, key), Settings)]
        return values | {key: getattr(self, key).get_cache_key_values() for key in sections}


def flatten_settings(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested dictionaries by dotted key."""
    values: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, Mapping):
            values |= flatten_settings(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def bounded_field(default: T, **bounds: float) -> T:
    """Return a dataclass field with `bounds`: any of `gt`, `ge`, `lt` and `le`."""
    return field(default=default, metadata=bounds)


def required_field(**bounds: float) -> Any:
    """Return a dataclass field with `bounds` as in `bounded_field`, but without a default."""
    return field(metadata=bounds)


def check_integers(**arguments: tuple[object, int]) -> None:
    """Raise InputError unless each `name=(value, minimum)` has an integer value >= minimum."""
    for name, (value, minimum) in arguments.items():
        if not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"{name} must be an integer >= {minimum}, not {value!r}")


def check_relative_paths(settings: Settings) -> None:
    """Raise ValueError for an absolute path, which would leak into version-controlled files."""
    for key, path in vars(settings).items():
        if isinstance(path, str) and path.startswith(("/", "~")):
            raise ValueError(f"{key} must be relative to $VOTE2CAP_DATA, not {path!r}")


def check_project_path(key: str, path: str | None) -> None:
    if path and path.startswith(("/", "~")):
        raise ValueError(f"{key} must be relative to the project, not {path!r}; use a symlink")


def parse_config(config_class: type[T], content: object, source: object) -> T:
    """Build `config_class` from parsed YAML or JSON, or raise InputError listing invalid keys."""
    from pydantic import ValidationError

    adapter = _get_type_adapter(config_class)  # type: ignore[arg-type]
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        schema = adapter.json_schema()
        valid_paths = set(_iterate_key_paths(schema, schema.get("$defs", {})))
        messages = [_format_error(details, valid_paths) for details in error.errors()[:10]]
        raise InputError(f"{source}: " + "; ".join(messages)) from None


@cache
def _get_type_adapter(config_class: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(config_class)


def _iterate_key_paths(
    schema: Any, definitions: dict[str, Any], path: KeyPath = ()
) -> Iterator[KeyPath]:
    """Yield the path of every key that a JSON schema allows."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, subschema in schema.get("properties", {}).items():
        yield (*path, key)
        yield from _iterate_key_paths(subschema, definitions, (*path, key))
    for subschema in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from _iterate_key_paths(subschema, definitions, path)


def _suggest_key(unknown_path: KeyPath, valid_paths: set[KeyPath]) -> str:
    """Return a hint naming a similar key in the same section, or else the same key in others."""
    *section, key = unknown_path
    siblings = sorted(path[-1] for path in valid_paths if list(path[:-1]) == section)
    other_sections = sorted(".".join(path) for path in valid_paths if path[-1] == key)
    suggestions = get_close_matches(key.lower(), siblings, n=1, cutoff=0.75) or other_sections[:3]
    return f" (did you mean {' or '.join(suggestions)}?)" if suggestions else ""


def _format_error(details: Any, valid_paths: set[KeyPath]) -> str:
    location = ".".join(map(str, details["loc"]))
    if details["type"] == "unexpected_keyword_argument":
        *parents, key = details["loc"]
        unknown_path = (*(name for name in parents if isinstance(name, str)), str(key))
        return f"unknown key {location}{_suggest_key(unknown_path, valid_paths)}"
    message = details["msg"].removeprefix("Value error, ")
    return f"{location}: {message}" if location else message
