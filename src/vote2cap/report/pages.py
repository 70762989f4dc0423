"""Jinja template rendering. Autoescaping prevents user text from being parsed as HTML."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from vote2cap.files import atomic_write

_ENVIRONMENT = Environment(
    loader=PackageLoader("vote2cap.report"), autoescape=True, undefined=StrictUndefined
)


def _read_plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return get_plotlyjs()


def render_page(template: str, **context: object) -> bytes:
    """Render `template` with the variables in `context`, and return it encoded as UTF-8."""
    page = _ENVIRONMENT.get_template(template).render(read_plotly_js=_read_plotly_js, **context)
    return page.encode(errors="replace")


def write_page(template: str, path: Path, **context: object) -> None:
    """Render `template` with the variables in `context`, and write it to `path` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(render_page(template, **context))
