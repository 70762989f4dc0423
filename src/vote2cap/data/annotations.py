"""Caption annotations: ScanRefer and Nr3D readers, and the common Parquet table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from vote2cap.data.delimited import parse_integer, read_table
from vote2cap.data.scannet_paths import parse_scene_name
from vote2cap.data.scene import Objects
from vote2cap.errors import InputError
from vote2cap.files import read_json


class Caption(NamedTuple):
    scene: str
    object_id: int
    object_name: str
    annotation_id: str
    text: str
    tokens: list[str]
    split: str = ""


# Maps (scene, object id) to the token lists of that object's captions.
References = dict[tuple[str, int], list[list[str]]]


def tokenise(text: str) -> list[str]:
    """Lowercase and tokenize `text` as Nr3D does: any character outside a-z and 0-9 is a token."""
    return re.findall(r"[a-z0-9]+|[^\s\x00-\x1f]", unicodedata.normalize("NFC", text).lower())


def tokenise_unicode(text: str) -> list[str]:
    """Lowercase and tokenize `text`, keeping a word of any alphabet as one token.

    Scripts from U+2E80 upwards have no word separators, so each of their characters is a token.
    """
    normalized = unicodedata.normalize("NFKC", text).lower()
    return re.findall(r"[^\W_\u2e80-\U0003ffff]+|[^\s\x00-\x1f]", normalized)


def strip_special_tokens(caption: str) -> str:
    """Remove a leading `sos` and a trailing `eos` from `caption`, and normalize its whitespace."""
    return " ".join(re.sub(r"^\s*sos(?!\S)|(?<!\S)eos\s*$", "", caption).split())


def read_scanrefer(path: Path) -> list[Caption]:
    """Read the captions in `path`: a ScanRefer annotation file or a Scan2Cap `corpus_*.json`."""
    content = read_json(path)
    if isinstance(content, dict) and content and all(key.count("|") >= 2 for key in content):
        return [c for key, texts in content.items() for c in _parse_corpus_entry(key, texts, path)]
    if not isinstance(content, list) or not content:
        raise InputError(f"{path}: expected a non-empty JSON list of captions in ScanRefer format")
    return [_parse_scanrefer_entry(row, f"{path}, entry {n}") for n, row in enumerate(content, 1)]


def _parse_corpus_entry(key: str, texts: object, path: Path) -> Iterable[Caption]:
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        raise InputError(f"{path}, {key}: expected a list of caption strings, got {texts!r:.60}")
    identifiers = dict(zip(("scene_id", "object_id", "object_name"), key.split("|", 2)))
    for index, text in enumerate(map(strip_special_tokens, texts)):
        entry = identifiers | {"ann_id": index, "description": text, "token": text.split()}
        yield _parse_scanrefer_entry(entry, f"{path}, {key}")


def _parse_scanrefer_entry(entry: object, location: str) -> Caption:
    if not isinstance(entry, dict) or not entry.keys() >= {"scene_id", "object_id"}:
        raise InputError(f"{location}: expected an object with the keys scene_id and object_id")
    text, raw_tokens = str(entry.get("description") or ""), entry.get("token") or []
    if not (isinstance(raw_tokens, list) and all(isinstance(token, str) for token in raw_tokens)):
        raise InputError(f"{location}: token must be a list of strings, got {raw_tokens!r:.60}")
    tokens = " ".join(raw_tokens).split() or tokenise(text)
    if not tokens:
        raise InputError(f"{location}: token and description are both missing or empty")
    return Caption(
        parse_scene_name(entry["scene_id"], location),
        parse_integer(entry["object_id"], f"{location}: object_id"),
        str(entry.get("object_name", "")).replace("_", " "),
        str(entry.get("ann_id", "")),
        text,
        tokens,
    )


def read_nr3d(path: Path) -> list[Caption]:
    captions: list[Caption] = []
    for line_number, row in read_table(path, ("scan_id", "target_id", "utterance")):
        location = f"{path}, line {line_number}"
        if not row["utterance"]:
            raise InputError(f"{location}: the utterance column is empty")
        caption = Caption(
            parse_scene_name(row["scan_id"], location),
            parse_integer(row["target_id"], f"{location}: target_id"),
            row.get("instance_type", "").replace("_", " "),
            row.get("assignmentid") or str(len(captions)),
            row["utterance"],
            tokenise(row["utterance"]),
        )
        captions.append(caption)
    if not captions:
        raise InputError(f"{path}: the table has a header but no caption rows")
    return captions


def write_captions(captions: Iterable[Caption], path: Path) -> None:
    import pyarrow as pa  # lazy import: planning a run reads no Parquet table

    from vote2cap.data.parquet import write_rows

    types = {"object_id": pa.int32(), "tokens": pa.list_(pa.string())}
    schema = pa.schema([(name, types.get(name, pa.string())) for name in Caption._fields])
    write_rows([caption._asdict() for caption in captions], path, schema)


def _read_parquet(path: Path) -> list[Caption]:
    from vote2cap.data.parquet import read_rows

    try:
        return [Caption(**row) for row in read_rows(path)]
    except TypeError:
        columns = ", ".join(Caption._fields)
        raise InputError(f"{path}: not a caption table; expected the columns {columns}") from None


def read_captions(path: Path) -> list[Caption]:
    """Read ScanRefer JSON, the pipeline's Parquet table or Nr3D CSV, by the suffix of `path`."""
    readers = {".json": read_scanrefer, ".parquet": _read_parquet}
    return readers.get(path.suffix.lower(), read_nr3d)(path)


def build_references(captions: Iterable[Caption], objects: Mapping[str, Objects]) -> References:
    """Group the tokens of `captions` by scene and canonical object id, for scenes in `objects`."""
    references: References = defaultdict(list)
    for caption in captions:
        if caption.scene in objects:
            object_id = objects[caption.scene].get_canonical_id(caption.object_id)
            references[caption.scene, object_id].append(caption.tokens)
    return dict(sorted(references.items()))


def group_references_by_scene(references: References) -> dict[str, list[list[str]]]:
    """Concatenate the token lists of each scene's objects, in the order of `references`."""
    sentences: dict[str, list[list[str]]] = defaultdict(list)
    for (scene, _), group in references.items():
        sentences[scene] += group
    return dict(sentences)


def find_objects_without_box(references: References, objects: Mapping[str, Objects]) -> list[str]:
    """Return "SCENE object ID" for each key of `references` that has no box in `objects`."""
    return [
        f"{scene} object {i}" for scene, i in references if objects[scene].get_box_index(i) is None
    ]
