import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from helpers import noise, save
from hypothesis import given
from hypothesis import strategies as st
from media import MEDIA, write_tiff
from PIL import Image, ImageCms

from nightseg import NightsegError
from nightseg.data.pictures import read_picture, read_with_transparency, to_float, upright_size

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


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif"])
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


def write_deep_png(path, pixels, *chunks):
    data = cv2.imencode(".png", pixels if pixels.ndim == 2 else pixels[..., ::-1])[1].tobytes()
    path.write_bytes(data[:33] + b"".join(chunks) + data[33:])
    return path


@pytest.mark.parametrize("orientation", STORED)
def test_deep_pictures_are_turned_too(orientation, tmp_path):
    upright = noise(5, 6).astype(np.uint16)
    stored, tags = STORED[orientation](upright), {274: [orientation]}
    for path in (
        write_deep_png(tmp_path / "a.png", stored, chunk(b"eXIf", exif(orientation).tobytes()[6:])),
        write_tiff(tmp_path / "a.tif", stored, tags=tags),
        write_tiff(tmp_path / "float.tif", to_float(stored), tags=tags),
    ):
        assert upright_size(path) == (5, 6)
        np.testing.assert_array_equal(to_float(read_picture(path)), to_float(upright))


@pytest.mark.parametrize(("name", "level"), [("12bit.ppm", 7 / 4095), ("10bit.avif", 6 / 1023)])
def test_10_and_12_bits_keep_their_depth(name, level):
    np.testing.assert_allclose(to_float(read_picture(MEDIA / "pictures" / name)), level, atol=1e-5)


@given(white=st.integers(256, 65535), planes=st.sampled_from([1, 3]), as_text=st.booleans())
def test_a_ppm_is_read_against_its_own_white_level(white, planes, as_text, tmp_path_factory):
    levels = np.random.default_rng(white).integers(0, white + 1, (5, 6, planes))
    body = " ".join(map(str, levels.flat)).encode() + b"\n" if as_text else levels.astype(">u2").tobytes()
    path = tmp_path_factory.mktemp("ppm") / "a.pnm"
    path.write_bytes(f"P{(2 if as_text else 5) + planes // 3}\n6 5\n{white}\n".encode() + body)
    np.testing.assert_allclose(to_float(read_picture(path)), np.broadcast_to(levels / white, (5, 6, 3)), atol=1e-5)


def test_a_12_bit_avif_and_tiff_reach_white(tmp_path):
    stored = np.full((8, 8, 3), (40, 900, 4095), np.uint16)
    cv2.imwrite(str(tmp_path / "a.avif"), stored, [cv2.IMWRITE_AVIF_DEPTH, 12, cv2.IMWRITE_AVIF_QUALITY, 100])
    np.testing.assert_allclose(to_float(read_picture(tmp_path / "a.avif")), stored[..., ::-1] / 4095, atol=6e-4)
    path = write_tiff(
        tmp_path / "a.tif", np.zeros((5, 6), np.uint16), bits=12, data=bytes.fromhex("007fff") * 15 + b"0"
    )
    np.testing.assert_allclose(to_float(read_picture(path))[0, :2, 0], [7 / 4095, 1], atol=1e-5)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("planes", [1, 3, 4])
def test_float_tiffs_are_read(planes, kind, order, tmp_path):
    stored = np.random.default_rng(0).random((5, 6, planes)).astype(kind)
    expected = np.broadcast_to(stored[..., :3], (5, 6, 3))
    np.testing.assert_allclose(read_picture(write_tiff(tmp_path / "a.tif", stored, order)), expected, atol=1e-6)


def test_float_tiffs_that_cannot_be_read_rightly_are_named(tmp_path):
    with pytest.raises(NightsegError, match=r"half\.tif holds 16-bit floats"):
        read_picture(write_tiff(tmp_path / "half.tif", np.ones((5, 6, 3), np.float16)))
    with pytest.raises(NightsegError, match=r"a.tif holds floats from .* to 255"):
        read_picture(write_tiff(tmp_path / "a.tif", np.maximum(noise(), [255, 0, 0]).astype(np.float32)))


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_a_deep_tiff_in_separate_planes_is_read(kind, tmp_path):
    pixels = noise(5, 6).astype(kind) if kind == np.uint16 else to_float(noise(5, 6))
    size = pixels.nbytes // 3
    tags = {284: [2], 273: [8, 8 + size, 8 + 2 * size], 279: [size] * 3}
    path = write_tiff(tmp_path / "a.tif", pixels, data=pixels.transpose(2, 0, 1).tobytes(), tags=tags)
    np.testing.assert_array_equal(read_picture(path), pixels)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("kind", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_white_is_zero_is_inverted(kind, white, order, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.full((5, 6), 0.8 * white, kind), order, tags={262: [0]})
    np.testing.assert_allclose(to_float(read_picture(path)), 0.2, atol=1e-6)


def icc_profile(gamma, primaries=None):
    """A matrix profile whose primaries are the columns of `primaries`, in XYZ under D50; without them, a grey one."""

    def xyz(values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(value * 65536) for value in values))

    curve = b"curv" + bytes(4) + struct.pack(">IH", 1, round(gamma * 256)) + bytes(2)
    tags = {b"wtpt": xyz([0.9642, 1, 0.8249])} | ({b"kTRC": curve} if primaries is None else {})
    for letter, column in zip(b"rgb", [] if primaries is None else primaries.T, strict=False):
        tags |= {bytes([letter]) + b"XYZ": xyz(column), bytes([letter]) + b"TRC": curve}
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(content))
        body += content
    space = b"GRAY" if primaries is None else b"RGB "
    head = struct.pack(">I4xI", 128 + len(table + body), 0x02100000) + b"mntr" + space + b"XYZ " + bytes(12) + b"acsp"
    return (head.ljust(68, b"\0") + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + body


SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
ADOBE_RGB = np.array([[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]])


def light_of(srgb):
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg", "deep.png", "alpha.png", "palette.png"])
def test_an_icc_profile_is_applied(name, tmp_path):
    colours = np.array([[200, 60, 50], [60, 180, 90], [50, 70, 190], [30, 30, 30]])
    expected = np.kron(colours[None], np.ones((16, 16, 1))) / 255
    stored = (light_of(expected) @ (np.linalg.inv(ADOBE_RGB) @ SRGB).T) ** (1 / 2.2)
    profile, path = icc_profile(2.2, ADOBE_RGB), tmp_path / name
    if name == "deep.png":
        write_deep_png(path, (stored * 65535).astype(np.uint16), chunk(b"iCCP", b"a\0\0" + zlib.compress(profile)))
    else:
        image = Image.fromarray((stored * 255).round().astype(np.uint8))
        image = image.quantize(4) if "palette" in name else image.convert("RGBA" if "alpha" in name else "RGB")
        save(path, image, icc_profile=profile, lossless=True, **({"quality": 100} if "jpg" in name else {}))
    assert np.abs(stored - expected).max() > 0.1
    for source in (path, Image.open(path)):
        np.testing.assert_allclose(to_float(read_picture(source))[8, 8::16], colours / 255, atol=4 / 255)


def test_a_linear_grey_profile_lifts_the_low_bits(tmp_path):
    levels = np.tile(np.array([0, 20, 100, 200, 13000, 65535], np.uint16), (5, 1))
    path = write_deep_png(tmp_path / "a.png", levels, chunk(b"iCCP", b"a\0\0" + zlib.compress(icc_profile(1))))
    np.testing.assert_allclose(light_of(to_float(read_picture(path))[..., 0]), levels / 65535, rtol=0.03)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_srgb_and_unusable_profiles_change_no_pixel(suffix, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (None, srgb, srgb[:140], b"nonsense", icc_profile(1)):
        path = save(tmp_path / f"a.{suffix}", noise(40, 40), icc_profile=profile)
        np.testing.assert_array_equal(read_picture(path), np.array(Image.open(path)))


def test_further_pages_get_a_note(caplog, tmp_path):
    read_picture(save(tmp_path / "one.tif", noise()))
    assert not caplog.text
    assert read_picture(MEDIA / "pictures/two-pages.tif").shape == (20, 30, 3)
    assert "two-pages.tif holds several pages" in caplog.text


def test_transparent_pixels_are_found_in_every_form(tmp_path):
    hidden = noise(5, 6)[..., 0] < 80
    rgba = np.dstack([np.maximum(noise(5, 6), 1) * ~hidden[..., None], np.where(hidden, 0, 90)]).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "deep.png"), rgba.astype(np.uint16))
    for source in (
        Image.fromarray(rgba),
        tmp_path / "deep.png",
        save(tmp_path / "turned.png", np.rot90(rgba).copy(), exif=exif(6)),
        save(tmp_path / "grey.png", Image.fromarray(rgba).convert("LA")),
        save(tmp_path / "keyed.png", rgba[..., :3].copy(), transparency=(0, 0, 0)),
        save(tmp_path / "palette.png", Image.fromarray(rgba).quantize(64)),
        write_tiff(tmp_path / "float.tif", to_float(rgba)),
    ):
        np.testing.assert_array_equal(read_with_transparency(source)[1], hidden)
    for unused in (0, 255):
        rgba[..., 3] = unused
        assert read_with_transparency(Image.fromarray(rgba))[1] is None


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "bmp", "webp", "avif", "ppm"])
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
