"""Registry of upstream pretrained weights, which are downloaded, converted and cached on use."""

from pathlib import Path
from typing import NamedTuple

from vote2cap.data.config import Feature
from vote2cap.errors import InputError
from vote2cap.model.checkpoints.downloads import GitHubFile, HubFile
from vote2cap.model.checkpoints.metadata import BUILT_IN, BUILT_IN_DIRECTORY
from vote2cap.utils.progress import console

# The checkpoints contain no vocabulary, so it comes from the upstream repository.
VOCABULARY = GitHubFile(
    "data/ScanRefer_vocabulary.json",
    "5772c9abc1c20a98c327162fdd8196d109bfdb13cbc25fcdb84385b218534098",
)
TERMS = (
    "These weights are by Sijin Chen and colleagues, the authors of Vote2Cap-DETR, whose project "
    "is under the MIT licence. They were trained on ScanNet (the captioners also on ScanRefer), "
    "and so fall under those data sets' terms too: research and education, and no commercial use."
)


class Release(NamedTuple):
    checkpoint: HubFile | GitHubFile
    features: tuple[Feature, ...]
    has_captioner: bool


_COLOUR: tuple[Feature, ...] = ("colour", "normal", "height")
_MULTIVIEW: tuple[Feature, ...] = ("normal", "multiview", "height")
_CAPTIONERS = {
    f"paper{version}{stage}{suffix}": Release(
        HubFile(f"{directory}/scanrefer{scst}_{model}_XYZ_{inputs}_NORMAL.pth"), features, True
    )
    for version, directory, model in (
        ("", "vote2cap-detr++", "vote2cap_detr_pp"),
        ("-v1", "vote2cap-detr", "vote2cap_detr"),
    )
    for stage, scst in (("", "_scst"), ("-mle", ""))
    for suffix, inputs, features in (("", "RGB", _COLOUR), ("-multiview", "MULTIVIEW", _MULTIVIEW))
}
_DETECTORS = {
    name: Release(
        GitHubFile(f"pretrained/{directory}/checkpoint_best.pth", sha256), features, False
    )
    for name, directory, features, sha256 in (
        ("paper-detector", "Vote2Cap_DETRv2_XYZ_COLOR_NORMAL", _COLOUR,
         "f0073dd57df697f60d6f80452e6249d727298253a90495d58cd83c47f52c9fc8"),
        ("paper-detector-multiview", "Vote2Cap_DETRv2_XYZ_MULTIVIEW_NORMAL", _MULTIVIEW,
         "abdd93f02ecc77009b2bf70f948db75f319955eecc39e77173219bc60cab49e2"),
        ("paper-v1-detector", "Vote2Cap_DETR_XYZ_COLOR_NORMAL", _COLOUR,
         "b3e1ac25782b7db3758bf17e2fd4535b013e9398ca72a50f9f6e19dead1e36de"),
        ("paper-v1-detector-multiview", "Vote2Cap_DETR_XYZ_MULTIVIEW_NORMAL", _MULTIVIEW,
         "9daef572f9dd2dc9f18c6f00e0a9f39f3deea90ec2f63ce6e808fa63265eda43"),
    )
}  # fmt: skip
RELEASES = _CAPTIONERS | _DETECTORS


def is_release(model: str | Path, base_directory: Path = Path()) -> bool:
    """Return whether `model` names a release. A model directory of that name takes precedence."""
    return str(model) in RELEASES and not (base_directory / model / "config.json").exists()


def resolve_model_directory(model: str | Path, base_directory: Path = Path()) -> Path:
    """Return the directory for a release name, "builtin" or a path relative to `base_directory`.

    A release is downloaded and converted on first use.
    """
    path = base_directory / model
    if str(model) == BUILT_IN and not (path / "config.json").exists():
        return BUILT_IN_DIRECTORY
    if not is_release(model, base_directory):
        if str(model).startswith("paper") and not path.exists():
            raise InputError(f"{model}: neither a directory nor one of {', '.join(RELEASES)}")
        return path
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    directory = cached_assets_path("vote2cap", "released") / str(model)
    if not directory.exists():
        with FileLock(directory.with_name(f".{directory.name}.lock")):
            if not directory.exists():
                _convert_release(str(model), directory)
    return directory


def _convert_release(name: str, model_directory: Path) -> None:
    """Download release `name`, convert it, and save the model to `model_directory`.

    Raise a single InputError that lists every file that could not be fetched.
    """
    release, paths, errors = RELEASES[name], [], []
    files = [release.checkpoint, VOCABULARY] if release.has_captioner else [release.checkpoint]
    for file in files:
        try:
            paths.append(file.fetch_file())
        except InputError as error:
            errors.append(f"{name}: {error}")
    if errors:
        raise InputError("\n".join(errors))
    from vote2cap.model.checkpoints.conversion import import_checkpoint
    from vote2cap.model.checkpoints.storage import save_model

    console.print(f"Converting {name}, once.\n{TERMS}")
    vocabulary = paths[1] if release.has_captioner else None
    model = import_checkpoint(paths[0], vocabulary, release.features)
    origin = {"name": name, "imported_from": release.checkpoint.url, "terms": TERMS}
    save_model(model, model_directory, origin)
