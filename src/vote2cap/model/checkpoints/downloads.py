"""Downloading and caching of upstream Vote2Cap-DETR files in the Hugging Face cache."""

import hashlib
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from vote2cap.errors import InputError, MissingFileError
from vote2cap.files import atomic_write
from vote2cap.utils.progress import console

HUB_REPOSITORY = "CH3COOK/Vote2Cap-DETR-weights"
GITHUB_COMMIT = "90d56dc46d51c240b5e1f10861785ae45a600d2f"
GITHUB_URL = f"https://raw.githubusercontent.com/ch3cook-fdu/Vote2Cap-DETR/{GITHUB_COMMIT}"
_MAX_BYTES = 2**26
_TIMEOUT_SECONDS = 60
_OFFLINE = "HF_HUB_OFFLINE is set"


class GitHubFile(NamedTuple):
    """A file in the upstream GitHub repository at GITHUB_COMMIT."""

    path: str
    sha256: str

    @property
    def url(self) -> str:
        return f"{GITHUB_URL}/{self.path}"

    def fetch_file(self) -> Path:
        """Return the file's cache path, downloading it if absent and verifying its SHA-256."""
        from huggingface_hub import cached_assets_path, is_offline_mode

        cache_path = cached_assets_path("vote2cap", "github", GITHUB_COMMIT) / self.path
        if cache_path.is_file():
            self._verify_digest(cache_path.read_bytes(), cache_path)
            return cache_path
        if is_offline_mode():
            raise _create_missing_file_error(self.url, cache_path, _OFFLINE)
        console.print(f"Downloading {self.url}")
        try:
            with urllib.request.urlopen(self.url, timeout=_TIMEOUT_SECONDS) as response:
                content = response.read(_MAX_BYTES)
        except (OSError, HTTPException) as error:
            raise _create_missing_file_error(self.url, cache_path, error) from None
        self._verify_digest(content, self.url)
        with atomic_write(cache_path) as temporary_path:
            temporary_path.write_bytes(content)
        return cache_path

    def _verify_digest(self, content: bytes, source: Path | str) -> None:
        actual = hashlib.sha256(content).hexdigest()
        if actual != self.sha256:
            hint = f"replace it with {self.url}" if isinstance(source, Path) else "try again"
            raise InputError(f"{source}: SHA-256 is {actual}, expected {self.sha256}; {hint}")


class HubFile(NamedTuple):
    """A file in HUB_REPOSITORY, unpinned because its revision and digest are unknown."""

    path: str

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{HUB_REPOSITORY}/resolve/main/{self.path}"

    def fetch_file(self) -> Path:
        """Return the path of the cached or manually installed file, downloading it if absent."""
        from huggingface_hub import (
            cached_assets_path,
            hf_hub_download,
            is_offline_mode,
            try_to_load_from_cache,
        )

        cached = try_to_load_from_cache(HUB_REPOSITORY, self.path)
        if isinstance(cached, str):
            return Path(cached)
        manual_path = cached_assets_path("vote2cap", "huggingface", HUB_REPOSITORY) / self.path
        if manual_path.is_file():
            return manual_path
        if is_offline_mode():
            raise _create_missing_file_error(self.url, manual_path, _OFFLINE)
        console.print(f"Downloading {self.url}")
        try:
            return Path(hf_hub_download(HUB_REPOSITORY, self.path))
        except Exception as error:  # the hub's client has no common base class for its errors
            raise _create_missing_file_error(self.url, manual_path, error) from None


def _create_missing_file_error(url: str, cache_path: Path, cause: object) -> MissingFileError:
    """Return a MissingFileError for `url`, after creating the parent directory of `cache_path`."""
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    first_line = str(cause).strip().partition("\n")[0]
    return MissingFileError(
        f"cannot be downloaded ({first_line}). Download {url} on another machine, and save it as "
        f"{cache_path}"
    )
