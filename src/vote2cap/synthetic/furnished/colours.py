"""Random colours for items, and colour names for captions."""

import colorsys

import numpy as np

from vote2cap.synthetic.simple.furniture import Rng

PALETTE_SIZE = 8  # higher part indices wrap around
# Each finish's ranges of hue, saturation and value.
_HSV_RANGES = {
    "white": ((0.05, 0.2), (0, 0.14), (0.7, 0.95)),
    "neutral": ((0, 1), (0, 0.1), (0.12, 0.85)),
    "dark": ((0, 1), (0, 0.2), (0.07, 0.25)),
    "wood": ((0.04, 0.11), (0.25, 0.7), (0.18, 0.82)),
    "leaves": ((0.18, 0.38), (0.3, 0.7), (0.18, 0.5)),
    "plaster": ((0.02, 0.2), (0.02, 0.35), (0.55, 0.92)),
    "muted": ((0, 1), (0.05, 0.35), (0.15, 0.7)),
    "any": ((0, 1), (0.1, 0.85), (0.2, 0.9)),
}
_FABRIC_FINISHES = ("muted", "muted", "neutral", "wood", "any")
# Keyed by each hue interval's upper bound.
_HUE_NAMES = {
    0.035: "red", 0.1: "orange", 0.18: "yellow", 0.47: "green", 0.72: "blue", 0.88: "purple",
}  # fmt: skip


def sample_colour(finishes: str, rng: Rng) -> np.ndarray:
    """Return an RGB colour [3] in [0, 1] from one of the space-separated `finishes`."""
    names = finishes.split()
    name = names[rng.integers(len(names))]
    if name == "fabric":
        name = _FABRIC_FINISHES[rng.integers(len(_FABRIC_FINISHES))]
    return np.array(colorsys.hsv_to_rgb(*(rng.uniform(*span) for span in _HSV_RANGES[name])))


def sample_palette(finishes: str, rng: Rng) -> np.ndarray:
    """Return RGB colours [PALETTE_SIZE, 3]. Index 1 is for legs, frames and handles."""
    main = sample_colour(finishes, rng)
    trim = main if rng.random() < 0.5 else sample_colour("wood neutral dark", rng)
    count = PALETTE_SIZE - 2
    others = rng.uniform(0.1, 0.8, (count, 1)) + rng.normal(0, 0.08, (count, 3))
    others[rng.random(count) < 0.4] = main
    return np.r_[[main, trim], others.clip(0.03, 1)]


def classify_colour(rgb: np.ndarray) -> str:
    """Return the common English name of the colour `rgb` [3], in [0, 255]."""
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb / 255)
    is_warm = 0.02 < hue < 0.16
    if value < 0.17 or (value < 0.27 and saturation < 0.33):
        return "black"
    if saturation < 0.22:
        return "white" if value > 0.63 else "gray"
    if is_warm and value > 0.58 and saturation < 0.42:
        return "beige"
    if is_warm and (value < 0.75 or saturation < 0.6):
        return "brown"
    name = next((name for limit, name in _HUE_NAMES.items() if hue < limit), "red")
    return "pink" if name == "red" and value > 0.6 and saturation < 0.45 else name
