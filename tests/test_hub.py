import errno
import json
import os

import pytest
import timm
import torch
from helpers import write
from safetensors.torch import save_file

from nightseg import NightsegError, hub
from nightseg.model.build import fetch_encoder

RESNET = "timm/resnet18.a1_in1k"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv(hub.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return tmp_path / "models--timm--resnet18.a1_in1k"


def snapshot(cache, revision):
    path = write(cache / "snapshots" / revision / "model.safetensors", "")
    save_file({"weight": torch.zeros(1)}, path)
    return path


def download_with(monkeypatch, download):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: download(revision))


def failing(error):
    def download(_):
        raise error

    return download


def test_the_pinned_revision_is_downloaded_once(cache, monkeypatch):
    newest = snapshot(cache, "f" * 40)
    write(cache / "refs/main", "f" * 40)
    download_with(monkeypatch, failing(ConnectionError()))
    assert fetch_encoder(RESNET) == newest
    download_with(monkeypatch, lambda revision: snapshot(cache, revision))
    pinned = fetch_encoder(RESNET)
    assert pinned.parent.name == "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    download_with(monkeypatch, lambda _: pytest.fail("it connected"))
    assert fetch_encoder(RESNET) == pinned


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "is full"),
        (RuntimeError(f"Data processing error: {os.strerror(errno.ENOSPC)} (os error 28)"), "is full"),
        (OSError(errno.EROFS, os.strerror(errno.EROFS), "/cache"), "cannot be written"),
        (OSError(errno.EACCES, os.strerror(errno.EACCES), "/cache"), "cannot be written"),
        (ConnectionError(), "Check the connection"),
    ],
)
def test_a_failed_download_names_its_cause(error, cause, cache, monkeypatch):
    download_with(monkeypatch, failing(error))
    with pytest.raises(NightsegError, match=cause) as raised:
        fetch_encoder(RESNET)
    assert ("connection" in str(raised.value)) == isinstance(error, ConnectionError)


def test_a_file_without_a_name_serves_only_its_own_encoder(tmp_path, monkeypatch):
    monkeypatch.setenv(hub.FOLDER_VARIABLE, str(tmp_path))
    with torch.device("meta"):
        state = timm.create_model("resnet34", num_classes=0).state_dict()
    path = tmp_path / "model.safetensors"
    save_file({key: torch.zeros(value.shape, dtype=torch.uint8) for key, value in state.items()}, path)
    assert fetch_encoder("timm/resnet34.a1_in1k") == path
    # Every tensor of a ResNet-18 is also in a ResNet-34.
    for other in (RESNET, "timm/vit_small_patch14_dinov2.lvd142m"):
        with pytest.raises(NightsegError, match="holds another network"):
            fetch_encoder(other)
    write(tmp_path / "config.json", json.dumps({"architecture": "resnet34", "pretrained_cfg": {"tag": "tv_in1k"}}))
    assert fetch_encoder("timm/resnet34.tv_in1k") == path
    with pytest.raises(NightsegError, match="holds another network"):
        fetch_encoder("timm/resnet34.a1_in1k")
