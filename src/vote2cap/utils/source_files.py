"""Finding and digesting a user's Python source files."""

import ast
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from vote2cap.digests import digest_file, digest_json
from vote2cap.errors import InputError

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_project_path(filename: str | Path) -> Path | None:
    """Return the relative path of a Python file of the project in the working directory.

    Returns None for the package, installed libraries and the code bundled with saved models.
    """
    path, root = Path(os.path.abspath(filename)), Path.cwd()  # noqa: PTH100 (keeps symbolic links)
    if path.suffix != ".py" or not path.is_relative_to(root) or "site-packages" in path.parts:
        return None
    excluded = PACKAGE_DIRECTORY, root / "data", Path(sys.prefix) / "bin", Path(os.__file__).parent
    if any(map(path.is_relative_to, excluded)) or not path.is_file():
        return None
    return path.relative_to(root)


def find_imported_files(file: Path) -> list[Path]:
    """Return `file` and the project files that it imports transitively, by static analysis."""
    files = [file]
    for importer in files:
        for module_path in _iterate_module_paths(importer):
            for candidate in (f"{module_path}.py", module_path / "__init__.py"):
                path = get_project_path(candidate)
                if file.is_absolute() and Path(candidate).is_relative_to(file.parent):
                    path = Path(os.path.normpath(candidate))  # `file` is outside the project
                if path and path.is_file() and path not in files:
                    files.append(path)
    return files


def check_source(file: Path) -> None:
    """Raise InputError if `file` is missing, or if it or a file that it imports does not parse."""
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    for path in find_imported_files(file):
        try:
            ast.parse(path.read_bytes())
        except SyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.msg}") from None


def digest_source(file: Path) -> str:
    """Return `BYTES:AST`, the digests of the contents of `file` and of its syntax tree.

    The AST digest ignores comments and formatting, but can differ between Python versions.
    """
    if not file.is_file():
        return "deleted"
    tree = _parse_source(file)
    if tree is None:
        return digest_file(file)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None  # a docstring
    return f"{digest_file(file)}:{digest_json(ast.unparse(tree))}"


def is_same_source(first_digest: str, second_digest: str) -> bool:
    """Return whether two `digest_source` values have an equal byte digest or AST digest."""
    return not set(first_digest.split(":")).isdisjoint(second_digest.split(":"))


def _iterate_module_paths(file: Path) -> Iterator[Path]:
    """Yield each path, without its suffix, at which an import in `file` may find a module."""
    for node in ast.walk(_parse_source(file) or ast.Module([], [])):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        bases = [file.parent.joinpath(*[".."] * (level - 1))] if level else [file.parent, Path()]
        for alias in node.names:
            parts = f"{package}.{alias.name}".strip(".").split(".")
            for length in range(1, len(parts) + 1):
                yield from (base.joinpath(*parts[:length]) for base in bases)


def _parse_source(file: Path) -> ast.Module | None:
    try:
        return ast.parse(file.read_bytes())
    except SyntaxError:  # importing the file reports it
        return None
