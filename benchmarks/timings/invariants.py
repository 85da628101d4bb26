"""CIConv beside its dense form, and the other representations."""

import ctypes
import math
import platform
from functools import cache, partial

import torch
from dense import dense_ciconv
from measuring import DEVICE, SIZES, Table, frame, timed

import nightseg
from nightseg.nn.representations import REPRESENTATIONS, representation
from nightseg.runtimes.pytorch import to_tensor

BATCH = (3, 3, 384, 768)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def _keep_freed_memory():
    """Or page faults on the dense form's large tensors would triple its time in some runs and not in others."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(setting, value)


@cache
def ciconv_times(shape, name, sigma):
    """Milliseconds: the floor, then the dense and the fused form forward, then both with the backward pass."""
    _keep_freed_memory()
    rgb, layer = torch.rand(shape, device=DEVICE), nightseg.CIConv2d(name, scale=math.log2(sigma)).to(DEVICE)
    gradient, plane = torch.randn_like(rgb[:, :1]), torch.empty_like(rgb[:, 0])
    forms = partial(dense_ciconv, rgb, name, layer.scale), partial(layer, rgb)
    with torch.no_grad():
        floor = timed(lambda: torch.addcmul(*rgb.unbind(1), out=plane).mul_(2), 0.05)
        forward = [timed(form, 0.2) for form in forms]
    return floor, forward, [timed(lambda form=form: form().backward(gradient), 0.2) for form in forms]


def ciconv():
    # On a CPU the dense form takes a quarter of a minute a call at σ = 4, so the picture is smaller.
    wide = BATCH if DEVICE == "cuda" else (1, 3, 128, 192)
    cases = [
        *((BATCH, name, 0.5) for name in "EWCNH"),
        (BATCH, "W", 1),
        (BATCH, "N", 1),
        (wide, "W", 2),
        (wide, "W", 4),
    ]
    rows = []
    for shape, name, sigma in cases:
        floor, *pairs = ciconv_times(shape, name, sigma)
        cells = [cell for dense, fused in pairs for cell in (dense, fused, f"{dense / fused:.0f}×")]
        rows.append(["×".join(map(str, shape)), name, sigma, floor, *cells])
    passes = ["dense", "fused", "gain", "dense + backward", "fused + backward", "gain"]
    return Table(["input", "invariant", "σ", "floor", *passes], rows)


@torch.no_grad()
def invariants():
    sizes = {name: SIZES[name] for name in ("480×360", "1920×1080")} | {"1237×701": (701, 1237)}
    pictures = [to_tensor(frame(0, size)[0], torch.device(DEVICE)) for size in sizes.values()]
    rows = [["floor: copy the picture", *(timed(rgb.clone, 0.1) for rgb in pictures)]]
    for name in [name for name in REPRESENTATIONS if name not in ("rgb", "W-mean-subtracted")]:
        rows.append([name, *(timed(partial(representation(name).to(DEVICE).planes, rgb), 0.1) for rgb in pictures)])
    return Table(["", *sizes], rows)
