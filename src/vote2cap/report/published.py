"""ScanNet scores from Tables I, II and XI of the Vote2Cap-DETR++ paper (TPAMI 2024)."""

from vote2cap.model.config import ModelConfig

_COLUMNS = [f"{metric}@{k}" for k in (0.5, 0.25) for metric in ("C", "B-4", "M", "R")]
_BASE, _PLUS = "vote2cap-detr", "vote2cap-detr++"
# Keyed by (variant, data set, stage, uses multiview features); None if the table does not specify.
_CAPTION_SCORES = {
    (_BASE, "scanrefer", "mle", False): (61.81, 34.46, 26.22, 54.40, 71.45, 39.34, 28.25, 59.33),
    (_BASE, "scanrefer", "mle", True): (59.32, 32.42, 25.28, 52.53, 72.79, 39.17, 28.06, 59.23),
    (_BASE, "scanrefer", "scst", False): (73.77, 38.21, 26.64, 54.71, 84.15, 42.51, 28.47, 59.26),
    (_BASE, "scanrefer", "scst", True): (70.63, 35.69, 25.51, 52.28, 86.28, 42.64, 28.27, 59.07),
    (_BASE, "nr3d", "mle", None): (43.84, 26.68, 25.41, 54.43),
    (_PLUS, "scanrefer", "mle", False): (67.58, 37.05, 26.89, 55.64, 76.36, 41.37, 28.70, 60.00),
    (_PLUS, "scanrefer", "mle", True): (64.32, 34.73, 26.04, 53.67, 77.03, 40.99, 28.53, 59.59),
    (_PLUS, "scanrefer", "scst", False): (78.16, 39.72, 26.94, 55.52, 88.28, 44.07, 28.75, 59.89),
    (_PLUS, "scanrefer", "scst", True): (74.44, 37.18, 26.20, 53.30, 88.56, 43.30, 28.64, 59.19),
    (_PLUS, "nr3d", "mle", None): (47.08, 27.70, 25.44, 55.22),
}
DETECTION = {_BASE: {"mAP@0.5": 52.13}, _PLUS: {"mAP@0.5": 55.48}}


def get_caption_scores(config: ModelConfig, dataset: str) -> dict[str, dict[str, float]]:
    """Return the published scan2cap-protocol scores that match `config` and `dataset`, by stage."""
    if config.detector is None:
        return {}
    variant, multiview = config.detector.variant, "multiview" in config.input.features
    return {
        stage: dict(zip(_COLUMNS, values))
        for (row_variant, row_dataset, stage, row_multiview), values in _CAPTION_SCORES.items()
        if (row_variant, row_dataset) == (variant, dataset) and row_multiview in (multiview, None)
    }
