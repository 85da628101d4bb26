"""The quick writers of PNG and video, and the quick shrinking, against independent ones."""

from fractions import Fraction
from unittest import mock

import av
import cv2
import numpy as np
import pytest
from helpers import SAMPLE, opened
from hypothesis import given
from hypothesis import strategies as st

from nightseg.data.pictures import resize_frame, write_picture
from nightseg.data.video import Timing, VideoWriter


@given(height=st.integers(1, 40), width=st.integers(1, 40), band=st.integers(1, 2000), seed=st.integers(0, 99))
def test_a_png_holds_its_pixels_exactly(height, width, band, seed, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "written.png"
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)[::-1, :, ::-1]
    with mock.patch("nightseg.data.png._BYTES_IN_BAND", band):
        write_picture(path, pixels)
    np.testing.assert_array_equal(opened(path), pixels)
    np.testing.assert_array_equal(cv2.imread(str(path))[..., ::-1], pixels)


@pytest.mark.parametrize("size", [(48, 64), (47, 63)])
@pytest.mark.parametrize(
    ("rgb", "yuv"),  # BT.709's colour bars
    [
        ((255, 255, 255), (235, 128, 128)),
        ((255, 0, 0), (63, 102, 240)),
        ((0, 255, 0), (173, 42, 26)),
        ((0, 0, 255), (32, 240, 118)),
    ],
)
def test_video_is_limited_range_bt709(rgb, yuv, size, tmp_path):
    writer = VideoWriter(tmp_path / "bar.mp4", Fraction(25))
    writer.write(np.full((*size, 3), rgb, np.uint8), Timing(0, 1, Fraction(1, 25)))
    writer.close()
    with av.open(tmp_path / "bar.mp4") as video:
        (frame,) = video.decode(video=0)
    planes = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]
    assert max(np.abs(plane.astype(int) - level).max() for plane, level in zip(planes, yuv, strict=True)) <= 2


def test_shrinking_by_halves_is_close_to_the_area_mean():
    large = cv2.resize(opened(SAMPLE / "night/images/rendered-0.jpg"), (3840, 2160))
    exact = cv2.resize(large.astype(np.float32), (448, 252), interpolation=cv2.INTER_AREA)
    assert np.abs(resize_frame(large, (252, 448)) - exact).mean() < 0.35  # rounding alone gives 0.25
