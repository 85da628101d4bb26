"""Small videos and TIFFs for the tests."""

import struct
from pathlib import Path

import av
import numpy as np
from helpers import noise

MEDIA = Path(__file__).with_name("fixtures") / "media"
TOY = MEDIA.with_name("format-1") / "model.safetensors"
OTHER_TOY = MEDIA.with_name("format-1") / "stopped-train" / "model.safetensors"


def files(folder):
    """The visible files under a folder, with their content."""
    found = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def write_video(path, frames, codec="libx264", rate=25, options=None, container=None, matrix=None, **settings):
    """`frames` are RGB arrays or av.VideoFrames. `settings` go to the encoder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [av.VideoFrame.from_ndarray(one, "rgb24") if isinstance(one, np.ndarray) else one for one in frames]
    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, rate, options=options or {})
        size = {"width": frames[0].width, "height": frames[0].height}
        for key, value in (size | {"pix_fmt": "rgb24" if "rgb" in codec else "yuv420p"} | settings).items():
            setattr(stream.codec_context, key, value)
        if matrix:
            stream.set_display_matrix(matrix)
        for frame in frames:
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def red_frames(size=(96, 64), count=9):
    """Red, with a third of noise on top."""
    frames = np.full((count, *size[::-1], 3), (250, 0, 0), np.uint8)
    for index, frame in enumerate(frames):
        frame[: size[1] // 3] = noise(size[1] // 3, size[0], index)
    return list(frames)


def decoded(path):
    with av.open(str(path)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def write_tiff(path, pixels, order="<", bits=None, data=None, tags=None):
    """An uncompressed TIFF of one strip. `tags` adds or replaces tags with lists of 16-bit numbers."""
    height, width, planes = np.atleast_3d(pixels).shape
    data = data or pixels.astype(pixels.dtype.newbyteorder(order)).tobytes()
    entries = {256: [width], 257: [height], 258: [bits or 8 * pixels.itemsize] * planes, 259: [1]}
    entries |= {262: [1 if planes == 1 else 2], 273: [8], 277: [planes], 278: [height], 279: [len(data)]}
    entries |= (
        {339: [3 if pixels.dtype.kind == "f" else 1] * planes} | ({338: [2]} if planes == 4 else {}) | (tags or {})
    )
    table = b""
    for tag, values in sorted(entries.items()):
        packed = struct.pack(f"{order}{len(values)}H", *values)
        if len(packed) > 4:
            packed, data = struct.pack(f"{order}I", 8 + len(data)), data + packed
        table += struct.pack(f"{order}HHI", tag, 3, len(values)) + packed.ljust(4, b"\0")
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    path.write_bytes(head + data + struct.pack(f"{order}H", len(entries)) + table + bytes(4))
    return path
