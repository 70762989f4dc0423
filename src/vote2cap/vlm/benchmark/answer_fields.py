"""Detection of the JSON field that contains the predicted answer rather than the reference."""

import re
from typing import Any

from vote2cap.errors import InputError
from vote2cap.vlm.tasks import normalize_id

_PREDICTION_KEYS = (
    "answer_top10", "response_pred", "pred_response", "pred", "prediction", "pred_answer",
    "predicted_answer", "pred_caption",
)  # fmt: skip
TEXT_KEYS = (*_PREDICTION_KEYS, "text", "caption", "answer")  # in order of priority
_PREDICTION_PATTERN = re.compile(r"pred|output|response|generat|hypoth|completion|model_?ans")
_METADATA_PATTERN = re.compile(
    r"ids?$|(^|_)(gt|ref|true|type|name|path)|question|prompt|instruction|situation|answers"
    r"|^(task|split|source|dataset|model|scene|scan|video|corpus_key)$"
)
_END_OF_TURN = re.compile(
    r"</s>|<eos>|<end_of_turn>|<\|(?:im_end|endoftext|eot_id|end|end_of_text)\|>"
)


def extract_answer_text(
    record: dict[str, Any], location: str, question: str, field: str | None
) -> str:
    """Return the answer in `record`, truncated at end-of-turn. `field` overrides key inference."""
    key = field.strip().lower() if field else _infer_answer_key(record, location, question)
    if key not in record:
        raise InputError(f"{location}: has no field {key}; its fields are {', '.join(record)}")
    value = _unwrap_list(record[key])
    if isinstance(value, dict | list):
        raise InputError(f"{location}: {key} must be a string, got {value!r:.100}")
    if value is None:
        return ""
    text = normalize_id(value) if isinstance(value, float) else str(value)
    return _END_OF_TURN.split(text.removeprefix("<s>"))[0]


def _unwrap_list(value: Any) -> Any:
    """Return the first element of a list (None if it is empty), or any other value unchanged."""
    return next(iter(value), None) if isinstance(value, list) else value


def _infer_answer_key(record: dict[str, Any], location: str, question: str) -> str:
    """Return the key of the answer in `record`. Raise InputError if it is missing or ambiguous."""
    keys = [key for key in TEXT_KEYS if key in record]
    if len(keys) > 1 and record.get("text") == question:
        keys.remove("text")
    if not keys:
        raise InputError(
            f"{location}: has no answer field in {', '.join(record)}; pass --answer-field"
        )
    best_key, values = keys[0], {key: _unwrap_list(value) for key, value in record.items()}
    if best_key in _PREDICTION_KEYS:
        alternatives = [key for key in keys if key in _PREDICTION_KEYS]
    else:
        alternatives = [
            key
            for key, value in values.items()
            if key not in TEXT_KEYS and isinstance(value, str) and not _METADATA_PATTERN.search(key)
            if best_key == "answer" or _PREDICTION_PATTERN.search(key)
        ]
    if conflicts := [key for key in alternatives if values[key] != values[best_key]]:
        fields = " or ".join([best_key, *conflicts])
        raise InputError(f"{location}: ambiguous answer field ({fields}); pass --answer-field")
    return best_key
