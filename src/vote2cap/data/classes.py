"""The NYU40 labels, and their mapping to the 18 classes of ScanNet dense captioning."""

import unicodedata

NYU40 = (
    "unlabelled", "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window",
    "bookshelf", "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser", "pillow",
    "mirror", "floor mat", "clothes", "ceiling", "books", "refrigerator", "television", "paper",
    "towel", "shower curtain", "box", "whiteboard", "person", "night stand", "toilet", "sink",
    "lamp", "bathtub", "bag", "other structure", "other furniture", "others",
)  # fmt: skip
OTHERS = "others"
GENERIC_CLASS = "object"  # equivalent to OTHERS, but usable as a noun in captions
NYU40_WITHOUT_BOX = frozenset({0, 1, 2, 22})
SCANNET_CLASSES = tuple(
    NYU40[nyu40_id] for nyu40_id in (*range(3, 13), 14, 16, 24, 28, 33, 34, 36, 40)
)  # fmt: skip


def get_class_index(nyu40_id: int) -> int:
    """Return the index in SCANNET_CLASSES of `nyu40_id`; unlisted labels map to OTHERS."""
    name = NYU40[nyu40_id]
    return SCANNET_CLASSES.index(name if name in SCANNET_CLASSES else OTHERS)


def normalize_class_name(label: str) -> str:
    """Normalize the case, underscores and whitespace of `label`: "Trash_Can" -> "trash can"."""
    return " ".join(unicodedata.normalize("NFKC", label).lower().replace("_", " ").split())
