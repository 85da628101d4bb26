import json
import os
import socket

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from dense import dense_ciconv
from helpers import SAMPLE, opened
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import nightseg
from nightseg import NightsegError
from nightseg.data.classes import CITYSCAPES_NAMES
from nightseg.locate import bundled_names, locate
from nightseg.model.build import fetch_encoder

DINO = "timm/vit_small_patch14_dinov2.lvd142m"


def rewritten(run, path, change=None, drop=None):
    with safe_open(run / "model.safetensors", "pt") as file:
        card = json.loads(file.metadata()["nightseg"]) | (change or {})
    tensors = {key: value for key, value in load_file(run / "model.safetensors").items() if key != drop}
    save_file(tensors, path, {"nightseg": json.dumps(card)})
    return path


def test_damaged_files_are_refused_with_the_reason(run, tmp_path):
    (tmp_path / "short").write_bytes((run / "model.safetensors").read_bytes()[:-9])
    (tmp_path / "empty").touch()
    save_file({"x": torch.zeros(1)}, tmp_path / "other")
    rewritten(run, tmp_path / "newer", {"format": 99, "novelty": 1})
    rewritten(run, tmp_path / "partial", drop="head.classify.bias")
    reasons = {"short": "cut short", "empty": "cut short", "other": "not written by nightseg", "newer": "newer format"}
    for name, reason in (reasons | {"partial": "head.classify.bias", "absent": "no model", "": "holds no"}).items():
        with pytest.raises(NightsegError, match=reason):
            nightseg.load(tmp_path / name)


def test_a_pickle_with_objects_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state_dict": Trap()}, tmp_path / "model.pth")
    with pytest.raises(NightsegError, match="Python objects"):
        nightseg.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def reference_state(invariant):
    """Random weights under the keys of the CIConv authors' RefineNet, on ResNet-18 for speed."""
    torch.manual_seed(0)
    resnet, state = torchvision.models.resnet18().eval(), {}
    if invariant:
        resnet.conv1 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
        state["resnet.ciconv.scale"] = torch.tensor([3.0])
    state |= {f"resnet.{key}": value for key, value in resnet.state_dict().items()}

    def conv(name, inputs, outputs, bias=False):
        state.update(
            {
                f"{name}.{key}": value
                for key, value in torch.nn.Conv2d(inputs, outputs, 3, bias=bias).state_dict().items()
            }
        )

    for n, (inputs, width) in enumerate([(512, 512), (256, 256), (128, 256), (64, 256)], 1):
        conv(f"p_ims1d2_outl{n}_dimred", inputs, width)
        for module, units in ((f"adapt_stage{n}_b", 2), (f"mflow_conv_g{n}_b", 3)):
            for j in range(1, units + 1):
                conv(f"{module}.0.{j}_conv", width, width, bias=True)
                conv(f"{module}.0.{j}_conv_relu_varout_dimred", width, width)
        for i in range(1, 5):
            conv(f"mflow_conv_g{n}_pool.0.{i}_outvar_dimred", width, width)
        if n > 1:
            conv(f"adapt_stage{n}_b2_joint_varout_dimred", 256, 256)
        if n < 4:
            conv(f"mflow_conv_g{n}_b3_joint_varout_dimred", width, 256)
    conv("clf_conv", 256, 20, bias=True)
    return resnet, state


def reference_forward(resnet, state, planes):
    def conv(name, x):
        return F.conv2d(x, state[f"{name}.weight"], state.get(f"{name}.bias"), padding=1)

    def units(module, count, x):
        for j in range(1, count + 1):
            x = x + conv(f"{module}.0.{j}_conv_relu_varout_dimred", conv(f"{module}.0.{j}_conv", x.relu()).relu())
        return x

    features = [resnet.maxpool(resnet.bn1(resnet.conv1(planes)).relu())]
    for layer in (resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4):
        features.append(layer(features[-1]))
    side = None
    for n in range(1, 5):
        x = units(f"adapt_stage{n}_b", 2, conv(f"p_ims1d2_outl{n}_dimred", features[-n]))
        x = pooled = (x if side is None else conv(f"adapt_stage{n}_b2_joint_varout_dimred", x) + side).relu()
        for i in range(1, 5):
            pooled = conv(f"mflow_conv_g{n}_pool.0.{i}_outvar_dimred", F.max_pool2d(pooled, 5, 1, 2))
            x = x + pooled
        x = units(f"mflow_conv_g{n}_b", 3, x)
        x, size = (
            (conv(f"mflow_conv_g{n}_b3_joint_varout_dimred", x), features[-n - 1].shape[2:])
            if n < 4
            else (x, planes.shape[2:])
        )
        side = F.interpolate(x, size, mode="bilinear", align_corners=True)
    return conv("clf_conv", side)


@pytest.mark.parametrize("invariant", [None, "W", "C"])
@torch.no_grad()
@pytest.mark.slow
def test_the_references_checkpoints_open_and_compute_the_same(invariant, tmp_path):
    resnet, state = reference_state(invariant)
    assert sum(not key.startswith("resnet.") for key in state) == 88
    path = tmp_path / f"cityscapes_{(invariant or 'rgb').lower()}.pth.tar"
    torch.save(
        {"epoch": 3, "best_miou": np.float64(0.4), "model_state_dict": {f"module.{k}": v for k, v in state.items()}},
        path,
    )
    model, rgb = nightseg.load(path, device="cpu"), torch.rand(1, 3, 64, 96)
    standardise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    planes = dense_ciconv(rgb, invariant, torch.tensor(2.5)) if invariant else standardise(rgb)
    torch.testing.assert_close(
        model.network(rgb), reference_forward(resnet, state, planes)[:, :19], atol=2e-4, rtol=1e-3
    )
    assert (model.classes[13], len(model.classes)) == ("car", 19)


@pytest.mark.parametrize("name", bundled_names())
def test_bundled_models_are_small_and_credit_their_data(name):
    with safe_open(locate(name), "pt") as file:
        card = json.loads(file.metadata()["nightseg"])
    assert locate(name).stat().st_size < 15_000_000
    assert card["classes"] == [*CITYSCAPES_NAMES, "ego vehicle"]
    if name == "open":  # test_terms.py walks its lineage
        return
    assert card["trained_on"] == "bdd/train, kitti/train, camvid/train"
    teacher = "timm/vit_large_patch14_reg4_dinov2.lvd142m"
    for credit in ("non-commercial", "BDD100K", "model-labelled", "KITTI", "Brostow", teacher, card["spec"]["encoder"]):
        assert credit in card["terms"]


def test_default_finds_the_street_at_any_size_and_shape():
    model = nightseg.load(classes="camvid")
    pixels, truth = opened(SAMPLE / "night/images/rendered-0.jpg"), opened(SAMPLE / "night/masks/rendered-0.png")
    for columns, size in ((slice(None), (480, 360)), (slice(None), (3840, 2160)), (slice(140, 340), (1125, 2000))):
        mask = model.segment(cv2.resize(pixels[:, columns], size)).mask
        assert (mask == cv2.resize(truth[:, columns], size, interpolation=cv2.INTER_NEAREST)).mean() > 0.85


@pytest.mark.parametrize("name", ["fast", "default"])
@pytest.mark.slow
def test_a_bundled_model_scores_what_its_card_says_at_night(name, real_data):
    model = nightseg.load(name)
    stated = model.card.scores["nuimages/night (model-labelled)"]
    assert nightseg.evaluate(real_data / "nuimages/night", model)[0].miou == pytest.approx(stated, abs=0.5)


def test_cached_weights_need_no_connection(monkeypatch):
    fetch_encoder(DINO)
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    assert "road" in nightseg.load().classes
    assert not attempts


def test_an_unreachable_hub_names_the_way_out(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.delenv("NIGHTSEG_ENCODERS", raising=False)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(NightsegError, match=r"Cannot download .* --encoders DIR"):
        nightseg.load()


@pytest.mark.parametrize("runtime", ["onnx", "pytorch"])
@pytest.mark.slow
def test_the_encoder_can_come_from_a_folder_but_must_be_the_same(runtime, monkeypatch, tmp_path):
    state, path = (
        {key: value.half() for key, value in load_file(fetch_encoder(DINO)).items()},
        tmp_path / "model.safetensors",
    )
    monkeypatch.setenv("NIGHTSEG_ENCODERS", str(tmp_path))
    with pytest.raises(NightsegError, match="is not in"):
        nightseg.load(runtime=runtime)
    save_file(state, path)
    assert "road" in nightseg.load(runtime=runtime).classes
    save_file(state | {"norm.bias": state["norm.bias"] + 1}, path)
    with pytest.raises(NightsegError, match="checksum differs"):
        nightseg.load(runtime=runtime)
