"""Bringing pixels with an ICC profile, or in high dynamic range, into the ordinary RGB that models learn from."""

import io
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

# FFmpeg's numbers for PQ and HLG, and for a tag that a file leaves open.
HDR_TRANSFERS = (16, 18)
UNSPECIFIED = 2

_PROFILE_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_WHITE_NITS = 203  # the reference white of ITU-R BT.2408
_KNEE = 0.7  # the share of that white from which highlights are compressed


def apply_profile(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB, grey or CMYK image in sRGB. It comes back untouched if its profile would change nothing."""
    transform = _transform_to_srgb(profile, image.mode)
    return image if transform is None else transform.apply(image)


def apply_profile_deep(pixels: np.ndarray, profile: bytes | None, white: int) -> np.ndarray:
    """The same for H×W×3 16-bit or float pixels. Pillow converts bytes only, so this interpolates between levels."""
    mode = _profile_mode(profile)
    transform = _transform_to_srgb(profile, mode) if mode in ("RGB", "L") else None
    if transform is None:
        return pixels
    converted = np.empty_like(pixels)
    for top in range(0, len(pixels), 256):  # in strips, to bound the memory
        levels = pixels[top : top + 256, :, : 3 if mode == "RGB" else 1] * np.float32(255 / white)
        below = levels.clip(0, 254).astype(np.uint8)
        low, high = (
            np.asarray(transform.apply(Image.fromarray(side if mode == "RGB" else side[..., 0])), np.float32)
            for side in (below, below + 1)
        )
        strip = (low + (high - low) * (levels - below)) * (white / 255)
        converted[top : top + 256] = (strip.round() if white > 1 else strip).clip(0, white)
    return converted


def _profile_mode(profile: bytes | None) -> str | None:
    return _PROFILE_MODES.get(profile[16:20]) if isinstance(profile, bytes) else None


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB, or is one that viewers ignore: damaged, or made for other channels."""
    if profile is None or _profile_mode(profile) != mode:
        return None
    # Without its cache of the last pixel, a transform can be shared by threads. Optimising a grey one spoils shadows.
    flags = ImageCms.Flags.NOCACHE | (ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE)
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    # sRGB profiles come in many forms and under many names, so go by what this one does.
    levels = np.array([0, 4, 16, 48, 96, 160, 224, 255], np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(8, -1, 3)).convert(mode)
    change = np.abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB")))
    return None if change.mean() < 0.5 else transform


class ToneMapper:
    """Turns 16-bit PQ or HLG frames of one size into standard range. Setting it up takes about two seconds.

    FFmpeg converts the transfer and the gamut. Its own tone curve would darken the shadows by a quarter, and night is
    all shadows, so only the highlights are compressed here.
    """

    def __init__(self, height: int, width: int, transfer: int, primaries: int) -> None:
        from av.filter import Graph

        source = f"in_transfer={transfer}:in_primaries={'bt2020' if primaries == UNSPECIFIED else primaries}"
        self._graph: Any = Graph()
        self._graph.link_nodes(
            self._graph.add_buffer(width=width, height=height, format="rgb48le", time_base=Fraction(1)),
            self._graph.add("scale", f"{source}:out_transfer=smpte2084:out_primaries=bt709"),
            self._graph.add("format", "rgb48le"),
            self._graph.add("buffersink"),
        ).configure()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        import av

        self._graph.push(av.VideoFrame.from_ndarray(pixels, format="rgb48le"))
        return _tone_curve()[self._graph.pull().to_ndarray()]


@cache
def _tone_curve() -> np.ndarray:
    """From each 16-bit PQ level (SMPTE ST 2084) to the level that shows the same light on a BT.1886 display."""
    power = np.linspace(0, 1, 65536) ** (32 / 2523)
    nits = 10_000 * ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    excess = (nits / _WHITE_NITS - _KNEE).clip(0)
    light = np.minimum(nits / _WHITE_NITS, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return (light ** (1 / 2.4) * 65535).round().astype(np.uint16)
