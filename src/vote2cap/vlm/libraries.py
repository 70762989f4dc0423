"""Access to `transformers`, an optional dependency from the `vlm` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vote2cap.errors import InputError
from vote2cap.utils.imports import import_optional


@contextmanager
def use_transformers(model_name: str) -> Iterator[Any]:
    """Yield `transformers` with logging silenced, and convert loading errors to InputError."""
    transformers = import_optional("transformers", "vlm")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{model_name}: not a Hugging Face model id or a model directory ({cause})"
        ) from None
