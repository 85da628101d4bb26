"""Encoder weights: from the user's folder, else the local cache, else the Hugging Face hub."""

import errno
import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from nightseg.errors import NightsegError
from nightseg.files import read_json

FOLDER_VARIABLE = "NIGHTSEG_ENCODERS"
CLASSIFIER_KEYS = ("head.", "fc_norm.", "attn_pool.", "mask_token")
_FILE = "model.safetensors"
# The commits that the bundled models and the recipes were made with. Any other repository is taken at its newest.
REVISIONS = {
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/vit_base_patch14_reg4_dinov2.lvd142m": "3b06466a5548c52b8b98822e1390987695fcbf82",
    "timm/vit_large_patch14_reg4_dinov2.lvd142m": "f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
}
log = logging.getLogger(__name__)


Shapes = dict[str, tuple[int, ...]]


def fetch(repository: str, fits: Callable[[Shapes], bool]) -> Path:
    """`fits` says whether tensors of these shapes are the encoder's. Only a file without a name needs that."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = _from_folder(repository, Path(folder), fits) if folder else _from_hub(repository)
    _shapes(path, repository)  # refuses a damaged file
    return path


def read_features(path: Path) -> dict[str, np.ndarray]:
    """A transformer's weights, without those of its classifier."""
    with safe_open(path, "np") as file:
        keys = [key for key in file.keys() if not key.startswith(CLASSIFIER_KEYS)]  # noqa: SIM118 (not iterable)
        return {key: file.get_tensor(key) for key in keys}


def checksum(tensors: Iterable[np.ndarray]) -> str:
    """Of the weights in half precision, so that a half-size copy of the same encoder passes."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(np.ascontiguousarray(tensor, np.float16).data)
    return digest.hexdigest()


def other_weights(repository: str, model_file: Path) -> NightsegError:
    return NightsegError(
        f"The weights found for {repository} are not those that {model_file} was trained with: their "
        "checksum differs. Fetch the original weights, and name their folder with --encoders."
    )


def _name(repository: str) -> str:
    return repository.rpartition("/")[2]


def _address(repository: str) -> str:
    return f"https://huggingface.co/{repository}/resolve/{REVISIONS.get(repository, 'main')}/{_FILE}"


def _shapes(path: Path, repository: str) -> Shapes:
    try:
        with safe_open(path, "np") as file:
            return {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118 (not iterable)
    except SafetensorError:
        raise NightsegError(
            f"{path} is cut short or damaged. Delete it, and fetch {_address(repository)} again."
        ) from None


def _from_folder(repository: str, folder: Path, fits: Callable[[Shapes], bool]) -> Path:
    name, bare = _name(repository), folder / _FILE
    places = [folder / part for part in (f"{name}.safetensors", f"{name}/{_FILE}", f"{repository}/{_FILE}")]
    if named := next((place for place in places if place.is_file()), None):
        return named
    if bare.is_file() and _could_hold(bare, repository, fits):
        log.info("Taking %s for the encoder %s.", bare, name)
        return bare
    other = f", whose {_FILE} holds another network" if bare.is_file() else ""
    raise NightsegError(f"The encoder {name} is not in {folder}{other}. Save {_address(repository)} as {places[0]}.")


class _TimmConfig(msgspec.Struct):
    architecture: str = ""
    pretrained_cfg: dict[str, object] = {}


def _could_hold(path: Path, repository: str, fits: Callable[[Shapes], bool]) -> bool:
    """Whether a file without a name has this encoder's tensors, and no config.json beside it names another."""
    name, config_file = _name(repository), path.with_name("config.json")
    if config_file.is_file():
        config = read_json(config_file, _TimmConfig, "timm configuration")
        if (tag := config.pretrained_cfg.get("tag")) and f"{config.architecture}.{tag}" != name:
            return False
    return fits(_shapes(path, repository))


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = REVISIONS.get(repository)
    if isinstance(cached := try_to_load_from_cache(repository, _FILE, None, revision), str):
        return Path(cached)
    log.info("Downloading the encoder %s from the Hugging Face hub, once.", repository)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it reports each retry
    try:
        return Path(hf_hub_download(repository, _FILE, revision=revision))
    except Exception as error:  # its HTTP client's errors share no base class
        if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
            log.warning("That failed, so another revision of it is taken from the cache.")
            return Path(cached)
        raise NightsegError(
            f"Cannot download the encoder {repository}: {_explain(error)}, or save {_address(repository)} as "
            f"DIR/{_name(repository)}.safetensors and pass --encoders DIR (or set {FOLDER_VARIABLE})."
        ) from None


def _explain(error: BaseException) -> str:
    """The cause of a failed download, and the first way out."""
    from huggingface_hub.constants import HF_HUB_CACHE, HF_HUB_OFFLINE

    for cause in _causes(error):
        # By its text, since the hub's native downloader gives no error number.
        if any(os.strerror(code) in str(cause) for code in (errno.ENOSPC, errno.EDQUOT)):
            return f"the disk of {HF_HUB_CACHE} is full. Free some space, set HF_HOME to another folder"
        if (isinstance(cause, OSError) and cause.filename) or os.strerror(errno.EROFS) in str(cause):
            reason = getattr(cause, "strerror", None) or cause
            return f"the cache {HF_HUB_CACHE} cannot be written ({reason}). Set HF_HOME to a writable folder"
        if (status := getattr(getattr(cause, "response", None), "status_code", None)) in (401, 403, 404):
            return f"the Hugging Face hub answers {status}. Check that you have access to it"
    if HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that"
    return f"the Hugging Face hub cannot be reached ({type(error).__name__}). Check the connection"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
