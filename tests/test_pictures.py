import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from helpers import noise, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nightseg import NightsegError
from nightseg.data.pictures import read_picture, to_float, upright_size

# How a camera would have stored an upright picture, for each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@given(height=st.integers(5, 30), width=st.integers(5, 30), peak=st.integers(1, 255))
def test_every_form_in_memory_reads_alike_whatever_its_peak(height, width, peak):
    pixels = np.minimum(noise(height, width), peak)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for form in (
        Image.fromarray(pixels),
        pixels,
        pixels / 255,
        pixels.astype(">u2") * 257,
        tensor,
        tensor / 255,
        tensor[None] / 255,
    ):
        np.testing.assert_allclose(to_float(read_picture(form)), pixels / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for suffix in ("png", "tiff") for mode in ("L", "LA", "RGBA", "P", "1")]
    + [("RGB", "bmp"), ("P", "bmp"), ("RGBA", "webp"), ("CMYK", "tiff")],
)
def test_modes_and_formats_read_as_rgb(mode, suffix, tmp_path):
    pixels = np.zeros((4, 6, 3), np.uint8)
    pixels[:, 3:] = 255 if mode in ("L", "LA", "1") else (255, 0, 51)
    path = save(tmp_path / f"a.{suffix}", Image.fromarray(pixels).convert(mode), lossless=True)
    np.testing.assert_array_equal(read_picture(path), pixels)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("planes", [1, 3, 4])
def test_16_bits_keep_their_depth(planes, suffix, tmp_path):
    stored = np.full((4, 6, planes), (50, 100, 200, 65535)[:planes], np.uint16)
    (tmp_path / f"ночь.{suffix}").write_bytes(cv2.imencode(f".{suffix}", stored)[1].tobytes())
    for source in (tmp_path / f"ночь.{suffix}", Image.open(tmp_path / f"ночь.{suffix}")):
        assert (to_float(read_picture(source))[0, 0] * 65535).round().tolist() == (
            [50] * 3 if planes == 1 else [200, 100, 50]
        )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(orientation, suffix, tmp_path):
    upright = cv2.resize(noise(2, 3), (48, 32))
    path = save(
        tmp_path / f"a.{suffix}",
        np.ascontiguousarray(STORED[orientation](upright)),
        exif=exif(orientation),
        **({} if suffix == "tiff" else {"quality": 100}),
    )
    assert upright_size(path) == (32, 48)
    assert np.abs(read_picture(path).astype(int) - upright).mean() < 4


def test_a_16_bit_png_is_turned_too(tmp_path):
    upright = noise(4, 6).astype(np.uint16)
    data = cv2.imencode(".png", np.rot90(upright)[..., ::-1])[1].tobytes()
    (tmp_path / "a.png").write_bytes(data[:33] + chunk(b"eXIf", exif(6).tobytes()[6:]) + data[33:])
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), upright)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "bmp", "webp"])
@given(share=st.floats(0, 0.8))
def test_a_file_cut_anywhere_is_named(suffix, share, tmp_path_factory):
    path = save(tmp_path_factory.mktemp("cut") / f"cut.{suffix}", noise(40, 40))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(NightsegError, match=f"cut.{suffix}"):
        read_picture(path)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_an_oversized_picture_is_refused_from_its_header(side, tmp_path):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(NightsegError, match="150 megapixels"):
        read_picture(tmp_path / "huge.png")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (noise() * 1.0, "Divide by 255"),
        (noise().astype(int), "range is unclear"),
        (np.zeros((2, 9, 9, 3)), "one picture"),
        (noise() * np.nan, "nan"),
        (7, "not int"),
    ],
)
def test_unclear_arrays_are_refused(source, reason):
    with pytest.raises(NightsegError, match=reason):
        read_picture(source)
