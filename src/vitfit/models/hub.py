"""The files of a model on the Hugging Face Hub. Once they are cached, no request is made."""

from contextlib import suppress
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from vitfit.errors import InputError
from vitfit.progress import log

# Leaves the torch version and the calling program out of the requests, and silences hf_xet.
constants.HF_HUB_DISABLE_TELEMETRY = True

ANSWER_SECONDS = 15


class HubFolder:
    """One revision of a repository: the cached one if there is one, else the newest."""

    def __init__(self, repository: str) -> None:
        self.repository = repository
        self.revision: str | None = None

    def cached(self, name: str) -> Path | None:
        found = hub.try_to_load_from_cache(self.repository, name, revision=self.revision)
        return self._pinned(found) if isinstance(found, str) else None

    def fetch(self, name: str) -> Path | None:
        """The file, downloaded if need be, or None if the repository has none of that name."""
        if hub.try_to_load_from_cache(self.repository, name, revision=self.revision):
            return self.cached(name)
        if self._listed_without(name):
            return None
        try:
            self._check_reachable(name)
            file = hub.hf_hub_download(self.repository, name, revision=self.revision)
        except errors.RemoteEntryNotFoundError:
            return None
        except (
            httpx2.HTTPError,
            errors.OfflineModeIsEnabled,
            errors.LocalEntryNotFoundError,
        ) as error:
            raise InputError(f"{self.repository} {_explained(error, name)}") from error
        return self._pinned(file)

    def _listed_without(self, name: str) -> bool:
        """`hf download` caches a list of the files, and no note for each one that is absent."""
        try:
            files = hub.get_cached_repo_tree(self.repository, revision=self.revision)
        except errors.CachedRepoTreeNotFoundError:
            return False
        return all(file.path != name for file in files)

    def _check_reachable(self, name: str) -> None:
        """Ask once whether anything answers: the download itself would retry for minutes."""
        url = hub.hf_hub_url(self.repository, name, revision=self.revision)
        # A missing file is left to the download, which notes in the cache that it is missing.
        with suppress(errors.RemoteEntryNotFoundError):
            size = hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS).size or 0
            if size > 1e6:
                log.info("Downloading %s of %s (%.0f MB)", name, self.repository, size / 1e6)

    def _pinned(self, file: str) -> Path:
        self.revision = Path(file).parent.name
        return Path(file)


def is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except errors.HFValidationError:
        return False
    return "/" in name


def _explained(error: Exception, name: str) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "is gated: accept its terms on its Hugging Face page, then run `hf auth login`"
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return (
                "is neither a local path nor a model that the Hugging Face Hub will serve "
                f"({status}): check the spelling, or run `hf auth login` if it is private"
            )
        return f"could not be downloaded (the Hugging Face Hub answered {status}): try again later"
    # timm caches weights without their config, and transformers a model without its processor.
    absent = f"is not a local path, its {name} is not cached"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{absent}, and HF_HUB_OFFLINE is set: unset it"
    return (
        f"{absent}, and the Hugging Face Hub cannot be reached: check the network, or give a "
        "local folder"
    )
