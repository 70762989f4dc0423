"""The registry of data sets, keyed by the `source` setting in params.yaml."""

from pathlib import Path

from vote2cap.datasets.base import DataSet
from vote2cap.datasets.config import DataConfig
from vote2cap.errors import InputError
from vote2cap.utils.plugins import PluginSpec, import_callable

SOURCES = {
    "generated": "vote2cap.synthetic.dataset:GeneratedRooms",
    "scannet": "vote2cap.datasets.scannet.dataset:ScanNet",
    "dataset.json": "vote2cap.datasets.dataset_json.dataset:DatasetJson",
}


def open_source(config: DataConfig, root: Path) -> DataSet:
    """Instantiate the data set `config.source`: a key of SOURCES, or a plugin FILE.py:Name."""
    if config.source in SOURCES:
        return import_callable(*SOURCES[config.source].split(":"))(config, root)
    if ":" not in config.source:
        raise InputError(
            f"source must be {', '.join(SOURCES)} or FILE.py:Name; got {config.source!r}"
        )
    return PluginSpec(config.source).instantiate(Path(), config, root)
