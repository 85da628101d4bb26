"""The one reader of pictures."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nightseg.errors import NightsegError

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", ".gif", ".avif"}
    | {".heic", ".heif"}  # Pillow cannot read these, but users should hear so rather than lose them in silence
)
Picture = Any  # a path, a PIL image, an array or a tensor

# Pillow warns from 89 megapixels; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_picture(source: Picture) -> np.ndarray:
    """Upright H×W×3 RGB at full depth: uint8, uint16, or float32 in [0, 1]. The type sets the range."""
    if isinstance(source, str | PathLike):
        with opened(Path(source)) as image:
            return _from_image(image)
    if isinstance(source, Image.Image):
        with _explained("The PIL image"):
            return _from_image(source)
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].Tensor):
        tensor = source.detach().cpu()
        return _from_array((tensor.float() if tensor.is_floating_point() else tensor).numpy(), "The tensor")
    if isinstance(source, np.ndarray):
        return _from_array(source, "The array")
    raise NightsegError(f"A picture is a path, a PIL image, an array or a tensor, not {type(source).__name__}.")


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
    ordered = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    # A photograph has no runs for PNG to find, so it does not look for any.
    quick = [cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_HUFFMAN_ONLY]
    options = quick if pixels.ndim == 3 and path.suffix == ".png" else []
    path.write_bytes(cv2.imencode(path.suffix, ordered, options)[1].data)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture or mask, refuse it if too large, and name the file in any fault met while decoding it."""
    with _explained(str(path)), Image.open(path) as image:
        _check_size(image.height, image.width, str(path))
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
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        raise NightsegError(f"{name} cannot be read ({error}). Replace it with a whole copy, or remove it.") from None


def _too_large(name: str) -> NightsegError:
    return NightsegError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down first.")


def _check_size(height: int, width: int, name: str) -> None:
    if height * width > MAX_PIXELS:
        raise _too_large(name)


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _from_image(image: Image.Image) -> np.ndarray:
    name = str(getattr(image, "filename", "") or "The PIL image")
    _check_size(image.height, image.width, name)
    if _is_deep_colour(image):
        # Pillow keeps only the high byte of 16-bit colour, and night lives in the low one.
        decoded = cv2.imdecode(np.fromfile(name, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if decoded is None:
            raise OSError("its 16-bit data is damaged")
        return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return _from_array(np.asarray(image).astype(np.uint16), name)
    if image.mode in ("I", "F"):
        return _from_array(np.asarray(image), name)
    if image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, Pillow warns about transparency
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    if not tiles or not getattr(image, "filename", "") or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())  # type: ignore[attr-defined]
    return (image.format == "PNG" and ";16" in str(tiles[0].args)) or (
        image.format == "PPM" and tiles[0].args[-1] == 65535
    )


def _from_array(array: np.ndarray, name: str) -> np.ndarray:
    shape = array.shape
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[2] > 4 >= array.shape[0]:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] > 4 or array.size == 0:
        raise NightsegError(f"{name} has shape {shape}. Give one picture, as H×W×3, 3×H×W or H×W.")
    _check_size(array.shape[0], array.shape[1], name)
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
