"""The one reader of pictures."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path
from typing import IO, Any, Protocol

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from nightseg.data.colour_spaces import HDR_TRANSFERS, ToneMapper, apply_profile, apply_profile_deep
from nightseg.data.png import write_rgb_png
from nightseg.errors import NightsegError

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
    | {".ppm", ".pgm", ".pnm"}
    | {".heic", ".heif"}  # Pillow cannot read these, but users should hear so rather than lose them in silence
)


class TensorLike(Protocol):
    """A PyTorch tensor, described without PyTorch."""

    def detach(self) -> Any: ...


Picture = str | PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray | TensorLike

# Pillow warns from 89 megapixels; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

log = logging.getLogger(__name__)

_TIFF_FLOAT, _TIFF_WHITE_IS_ZERO, _TIFF_SEPARATE_PLANES = 3, 0, 2
_UNDECODABLE = "its pixels are damaged, or stored in an unusual form"


def _let_pillow_open_float_tiffs() -> None:
    """Pillow then gives their size, orientation and profile. It still refuses their pixels, which OpenCV decodes."""
    forms = [("F", 1, 1, ()), ("RGB", 2, 3, ()), *(("RGBA", 2, 4, extra) for extra in ((), (0,), (1,), (2,)))]
    for order, bits, (mode, photometric, planes, extra) in product((b"II", b"MM"), (16, 32, 64), forms):
        key = (order, photometric, (_TIFF_FLOAT,), 1, (bits,) * planes, extra)
        TiffImagePlugin.OPEN_INFO.setdefault(key, (mode, "undecodable floats"))


_let_pillow_open_float_tiffs()


@dataclass(frozen=True)
class _File:
    """A picture's file, on disk or in memory. `name` is for messages."""

    name: str
    content: Path | bytes

    def __str__(self) -> str:
        return self.name

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_picture(source: Picture) -> np.ndarray:
    """Upright H×W×3 sRGB at full depth: uint8, uint16, or float32 in [0, 1]. The type sets the range."""
    return _read(source, with_alpha=False)[0]


def read_with_transparency(source: Picture, bgr: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """`read_picture`, and an H×W map of the wholly transparent pixels of a file or PIL image, if it has any.

    `bgr` says that an array or a tensor has its channels in OpenCV's order.
    """
    pixels, alpha = _read(source, with_alpha=True, bgr=bgr)
    # Some programs leave an unused alpha channel at zero.
    return pixels, None if alpha is None or alpha.all() or not alpha.any() else alpha == 0


def _read(source: Any, with_alpha: bool, bgr: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(source, Image.Image):
        # Once it is loaded, it may have been changed, and its file no longer says what it holds.
        unread = getattr(source, "tile", None) and getattr(source, "filename", "") and source.tell() == 0
        with _explained("The PIL image"):
            return _from_image(source, _as_file(source.filename) if unread else None, with_alpha)  # type: ignore[attr-defined]
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].Tensor):
        tensor = source.detach().cpu()
        pixels = _from_array((tensor.float() if tensor.is_floating_point() else tensor).numpy(), "The tensor")
    elif isinstance(source, np.ndarray):
        pixels = _from_array(source, "The array")
    else:
        with _opened(file := _as_file(source)) as image:
            # The further pictures in a phone's JPEG are previews and gain maps.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                log.warning("%s holds several pages or frames, and only the first is read.", file)
            return _from_image(image, file, with_alpha)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else pixels, None


def _as_file(source: Any) -> _File:
    if isinstance(source, str | PathLike):
        return _File(str(Path(source)), Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _File("The picture given as bytes", bytes(source))
    if not hasattr(source, "read") or hasattr(source, "isOpened"):  # OpenCV's cameras can read, too
        raise NightsegError(
            "A picture is a path, bytes, a file object, a PIL image, an array or a tensor, "
            f"not {type(source).__name__}."
        )
    name = source.name if isinstance(getattr(source, "name", None), str) else "The file object"
    if isinstance(source, io.TextIOBase):
        raise NightsegError(f"{name} is open as text. Open it with the mode 'rb'.")
    with _explained(name):
        if getattr(source, "seekable", bool)():
            source.seek(0)  # as Pillow does, since one that was just written stands at its end
        return _File(name, source.read())


def resize_frame(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """To `size` (height, width), in the picture's own type. Training and inference share it, and so its noise."""
    if pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8:
        pixels = halved_down_to(pixels, (4 * size[0], 4 * size[1]))  # so far above the size, it hardly blurs
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if size[0] < len(pixels) else cv2.INTER_LINEAR)


def halved_down_to(pixels: np.ndarray, least: tuple[int, int]) -> np.ndarray:
    """Halved as often as is exact and leaves the size `least`. That is ten times as fast as any other area mean."""
    while all(side % 2 == 0 and side >= 2 * limit for side, limit in zip(pixels.shape[:2], least, strict=True)):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return pixels


def white_level(pixels: np.ndarray) -> int:
    return int(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else 1


def to_float(pixels: np.ndarray) -> np.ndarray:
    return np.divide(pixels, white_level(pixels), dtype=np.float32)


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return (to_float(pixels).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def is_grey(pixels: np.ndarray) -> bool:
    """Whether a picture has something to see, but no colour."""
    sample = pixels[:: pixels.shape[0] // 128 + 1, :: pixels.shape[1] // 128 + 1]
    return bool((sample == sample[..., :1]).all() and sample.min() != sample.max())


def brightness(pixels: np.ndarray) -> float:
    """The mean value, from 0 to 1."""
    return float(pixels[::4, ::4].mean()) / white_level(pixels)


def upright_size(path: Path) -> tuple[int, int]:
    """Height and width, from the header."""
    with opened(path) as image:
        turned = image.format != "TIFF" and _orientation(image) > 4  # Pillow turns a TIFF's size itself
        return (image.width, image.height) if turned else (image.height, image.width)


def write_picture(path: Path, pixels: np.ndarray) -> None:
    """Write H×W or H×W×3 bytes in the format that the suffix names."""
    if path.suffix == ".png" and pixels.shape[2:] == (3,) and pixels.dtype == np.uint8:
        write_rgb_png(path, pixels)
    else:
        ordered = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        path.write_bytes(cv2.imencode(path.suffix, ordered)[1].data)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture or mask, refuse it if too large, and name the file in any fault met while decoding it."""
    with _opened(_File(str(path), path)) as image:
        yield image


@contextmanager
def _opened(file: _File) -> Iterator[Image.Image]:
    with _explained(file.name), Image.open(file.content if isinstance(file.content, Path) else file.open()) as image:
        check_size(image.height, image.width, file.name)
        yield image


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except NightsegError:
        raise
    except FileNotFoundError:
        raise NightsegError(f"{name} does not exist. Check the path.") from None
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        raise NightsegError(f"{name} is empty, or not a picture in a known format. Save it as PNG or JPEG.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, cv2.error) as error:
        raise NightsegError(f"{name} cannot be read ({error}). Replace it with a whole copy, or remove it.") from None


def _too_large(name: str) -> NightsegError:
    return NightsegError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down first.")


def check_size(height: int, width: int, name: str) -> None:
    if height * width > MAX_PIXELS:
        raise _too_large(name)


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _from_image(image: Any, file: _File | None, with_alpha: bool) -> tuple[np.ndarray, np.ndarray | None]:
    name, profile = str(file or "The PIL image"), image.info.get("icc_profile")
    check_size(image.height, image.width, name)
    if file and (deep := _decode_deep(image, file)) is not None:
        pixels, alpha = _from_array(deep, name), deep[..., 3] if deep.shape[2:] == (4,) else None
    elif image.mode.startswith(("I", "F")):
        pixels, alpha = _deep_grey(image, name), None
    else:
        return _from_bytes(_upright(image), profile, with_alpha)
    return apply_profile_deep(pixels, profile, white_level(pixels)), alpha


def _upright(image: Image.Image) -> Image.Image:
    return image if _orientation(image) == 1 else ImageOps.exif_transpose(image)


def _from_bytes(image: Image.Image, profile: bytes | None, with_alpha: bool) -> tuple[np.ndarray, np.ndarray | None]:
    alpha = None
    if image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, Pillow warns about transparency
    if with_alpha and image.has_transparency_data:
        alpha = np.asarray((image if image.mode == "RGBA" else image.convert("RGBA")).getchannel("A"))
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("L" if image.mode == "LA" else "RGB")
    image = apply_profile(image, profile)
    return np.array(image if image.mode == "RGB" else image.convert("RGB")), alpha


def _deep_grey(image: Image.Image, name: str) -> np.ndarray:
    tags, stored = getattr(image, "tag_v2", {}), np.asarray(_upright(image))
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        stored = _to_16_bits(stored.astype(np.uint16), 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1)
    pixels = _from_array(stored, name)
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO  # Pillow inverts only bytes
    return white_level(pixels) - pixels if inverted else pixels


def _decode_deep(image: Any, file: _File) -> np.ndarray | None:
    """Upright grey, RGB or RGBA if Pillow would keep only the high byte, since dark detail is in the low one."""
    if image.format == "AVIF":
        return _decode_deep_avif(image, file)
    if image.format == "PNG" and image.mode in ("RGB", "RGBA", "LA") and ";16" in str(image.tile[0].args):
        return _turned(_decode_with_opencv(file), _orientation(image))
    if image.format == "PPM" and image.mode in ("RGB", "I") and image.tile[0].codec_name != "raw":
        white = image.tile[0].args[-1]
        return _to_16_bits(_decode_with_opencv(file), white) if white > 255 else None
    return _decode_deep_tiff(image, file) if image.format == "TIFF" else None


def _decode_deep_tiff(image: Any, file: _File) -> np.ndarray | None:
    tags = image.tag_v2
    bits = tags.get(ExifTags.Base.BitsPerSample, (1,))[0]
    if not ((image.mode in ("RGB", "RGBA") and bits > 8) or (image.mode == "F" and bits != 32)):
        return None
    if bits == 16 and _TIFF_FLOAT in tags.get(ExifTags.Base.SampleFormat, ()):
        raise NightsegError(f"{file} holds 16-bit floats. Save it with 16-bit integers or 32-bit floats.")
    if tags.get(ExifTags.Base.PlanarConfiguration) != _TIFF_SEPARATE_PLANES or image.mode == "F":
        return _decode_with_opencv(file)  # which turns a TIFF itself
    with _ffmpeg_stream(file) as stream:  # OpenCV scrambles separate planes
        return _turned(next(stream.container.decode(stream)).to_ndarray(), _orientation(image))


def _decode_deep_avif(image: Image.Image, file: _File) -> np.ndarray | None:
    with _ffmpeg_stream(file) as stream:  # neither Pillow nor OpenCV says how deep an AVIF is
        codec = stream.codec_context
        bits, transfer, primaries = codec.format.components[0].bits, codec.color_trc, codec.color_primaries
    if bits <= 8:
        return None
    pixels = _to_16_bits(_decode_with_opencv(file), 2**bits - 1)
    if transfer in HDR_TRANSFERS:
        mapped = ToneMapper(pixels.shape[0], pixels.shape[1], transfer, primaries)(_from_array(pixels, str(file)))
        pixels = np.dstack([mapped, np.atleast_3d(pixels)[..., 3:]])
    return _turned(pixels, _orientation(image))


@contextmanager
def _ffmpeg_stream(file: _File) -> Iterator[Any]:
    import av  # slow to import, and few pictures need it

    try:
        with file.open() as content, av.open(content, "r") as container:
            yield container.streams.video[0]
    except (av.FFmpegError, IndexError, StopIteration, AttributeError):
        raise OSError(_UNDECODABLE) from None


def _decode_with_opencv(file: _File) -> np.ndarray:
    with file.open() as content:
        decoded = cv2.imdecode(np.frombuffer(content.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        raise OSError(_UNDECODABLE)
    if decoded.ndim == 3:
        decoded[..., [0, 2]] = decoded[..., [2, 0]]
    return decoded


def _to_16_bits(pixels: np.ndarray, white: int) -> np.ndarray:
    """From levels that end at `white`."""
    if white == 65535:
        return pixels
    return (np.arange(65536).clip(0, white) * (65535 / white)).round().astype(np.uint16)[pixels]


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _from_array(array: np.ndarray, name: str) -> np.ndarray:
    shape = array.shape
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[2] > 4 >= array.shape[0]:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] > 4 or array.size == 0:
        raise NightsegError(f"{name} has shape {shape}. Give one picture, as H×W×3, 3×H×W or H×W, or a list.")
    check_size(array.shape[0], array.shape[1], name)
    array = array[..., :3] if array.shape[2] >= 3 else array[..., :1].repeat(3, 2)
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return np.ascontiguousarray(array, dtype=f"u{array.itemsize}")
    if array.dtype.kind != "f":
        raise NightsegError(
            f"{name} holds {array.dtype}, whose range is unclear. Use uint8, uint16 or floats in [0, 1]."
        )
    if not (array.min() >= -0.25 and array.max() <= 1.5):  # resampling may overshoot a little
        raise NightsegError(
            f"{name} holds floats from {array.min():.3g} to {array.max():.3g}, but they must lie in [0, 1]. "
            "Divide by 255, and do not subtract a mean."
        )
    return np.ascontiguousarray(array.clip(0, 1), dtype=np.float32)
