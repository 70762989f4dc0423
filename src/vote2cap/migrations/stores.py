"""Migration of scene store attributes from format 1.

Format 3 only added stores without points, and the multiview store format is unchanged.
"""

from typing import Any

# The classes of every format 1 store, by NYU40 id. All other ids belong to the last class.
_FORMAT_1_CLASSES = {
    3: "cabinet", 4: "bed", 5: "chair", 6: "sofa", 7: "table", 8: "door", 9: "window",
    10: "bookshelf", 11: "picture", 12: "counter", 14: "desk", 16: "curtain", 24: "refrigerator",
    28: "shower curtain", 33: "toilet", 34: "sink", 36: "bathtub", 40: "others",
}  # fmt: skip


def migrate_store_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return `attributes` with the keys that format 2 added to scene stores."""
    if attributes["format"] > 1 or "nyu40" not in attributes:
        return attributes
    class_ids = list(_FORMAT_1_CLASSES)
    return attributes | {
        "classes": [class_ids.index(i if i in class_ids else 40) for i in attributes["nyu40"]],
        "class_names": list(_FORMAT_1_CLASSES.values()),
        "unboxed": None,  # not recorded
        "coloured": True,
        "alignment_known": True,
    }
