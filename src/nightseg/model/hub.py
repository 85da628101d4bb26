"""Encoder weights: from the user's folder, else the local cache, else the Hugging Face hub."""

import hashlib
import logging
import os
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from nightseg.errors import NightsegError

FOLDER_VARIABLE = "NIGHTSEG_ENCODERS"
_FILE = "model.safetensors"
log = logging.getLogger(__name__)


def fetch(repository: str) -> Path:
    name = repository.rpartition("/")[2]
    if folder := os.environ.get(FOLDER_VARIABLE):
        places = [
            Path(folder, part) for part in (f"{name}.safetensors", f"{name}/{_FILE}", f"{repository}/{_FILE}", _FILE)
        ]
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            raise NightsegError(f"The encoder is not in {folder}. Save {_address(repository)} as {places[0]}.")
    else:
        path = _from_hub(repository, name)
    try:
        with safe_open(path, "pt"):
            return path
    except SafetensorError:
        raise NightsegError(
            f"{path} is cut short or damaged. Delete it, and fetch {_address(repository)} again."
        ) from None


def checksum(body: nn.Module) -> str:
    """Of the weights in half precision, so that a half-size copy of the same encoder passes."""
    digest = hashlib.sha256()
    for _, tensor in sorted(body.state_dict().items()):
        digest.update(tensor.cpu().half().contiguous().numpy().data)
    return digest.hexdigest()


def _address(repository: str) -> str:
    return f"https://huggingface.co/{repository}/resolve/main/{_FILE}"


def _from_hub(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    log.info("Downloading the encoder %s from the Hugging Face hub, once.", repository)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it reports each retry
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # its HTTP client's errors share no base class
        raise NightsegError(
            f"Cannot download the encoder {repository} from the Hugging Face hub ({type(error).__name__}). Check the "
            f"connection, or save {_address(repository)} as DIR/{name}.safetensors and pass --encoders DIR "
            f"(or set {FOLDER_VARIABLE})."
        ) from None
