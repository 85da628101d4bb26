import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import noise, opened, write
from hypothesis import given
from hypothesis import strategies as st
from media import MEDIA, TOY, decoded, files, red_frames, write_video

import nightseg
from nightseg import NightsegError
from nightseg.data import video
from nightseg.data.pictures import to_float
from nightseg.data.video import DamagedVideo, count_frames, describe_video, read_video

VIDEOS = MEDIA / "videos"


@pytest.fixture(scope="module")
def toy():
    return nightseg.load(TOY)


def frames_of(path):
    return [pixels for pixels, _ in read_video(path)]


@pytest.mark.parametrize(
    ("name", "rate", "size", "codec"),
    [
        ("a.mp4", Fraction(30000, 1001), (96, 64), "libx264"),
        ("a:b.MOV", Fraction(10561, 50), (97, 65), "libx264rgb"),
        ("a.avi", 25, (96, 64), "mpeg4"),
        ("a.mkv", 25, (96, 64), "libx264"),
        ("a.flv", 25, (96, 64), "libx264"),
        ("a.ts", 25, (96, 64), "libx264"),
    ],
)
def test_video_keeps_its_frames_size_duration_and_colour(name, rate, size, codec, toy, tmp_path):
    source = write_video(tmp_path / name, red_frames(size), codec, rate)
    nightseg.segment(source, toy, tmp_path / "out", video_masks=True)
    overlay = tmp_path / "out/overlays" / f"{source.stem}.mp4"
    with av.open(str(overlay)) as file:
        stream = file.streams.video[0]
        context = stream.codec_context
        assert context.name in ("h264", "vp9")
        assert (context.pix_fmt, (context.width, context.height)) == ("yuv420p", size)
        assert float(stream.duration * stream.time_base) == pytest.approx(9 / rate, rel=0.002)
    frames = decoded(overlay)
    assert len(frames) == len(files(tmp_path / "out/masks")) == 9
    expected = toy.segment(frames_of(source)[0]).overlay_pixels()
    assert np.abs(np.median(frames[0][40:].astype(int) - expected[40:], (0, 1))).max() <= 4
    assert frames[0][40:, :, 0].mean() > 130


@pytest.mark.parametrize(
    ("name", "count", "complaint"),
    [
        ("trimmed-end.mp4", 20, ""),
        ("raw.h264", 5, ""),
        ("last-frame-cut.mp4", 59, "last-frame-cut.mp4 is damaged"),
        ("half.mkv", 39, "half.mkv is cut short"),
    ],
)
def test_every_good_frame_is_segmented_and_damage_is_named(name, count, complaint, tmp_path, cli):
    (tmp_path / "in").mkdir()
    source = shutil.copyfile(VIDEOS / name, tmp_path / "in" / name)
    outcome = cli("segment", tmp_path / "in", "--model", TOY, "--out", tmp_path / "out", "--masks")
    assert (outcome.status, complaint in outcome.err, bool(outcome.err)) == (bool(complaint), True, bool(complaint))
    assert len(decoded(tmp_path / f"out/overlays/{source.stem}.mp4")) == len(files(tmp_path / "out/masks")) == count


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mjpeg"), ("a.flv", "libx264")]
)
@given(share=st.floats(0, 0.85))
def test_a_video_cut_anywhere_gives_its_first_frames_and_is_named(name, codec, share, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"whole-{name}"
    if not path.exists():
        index_first = {"movflags": "faststart"} if name == "a.mp4" else {}
        form = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        write_video(path, red_frames(count=40), codec, options={"bf": "0"}, container=index_first, pix_fmt=form)
    cut = tmp_path_factory.mktemp("cut") / name
    cut.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    frames = []
    with pytest.raises(NightsegError, match=name):
        for pixels, _ in read_video(cut):
            frames.append(pixels)
    assert len(frames) >= 40 * share - 8
    np.testing.assert_array_equal(frames[:-1], frames_of(path)[: len(frames[:-1])])


def test_frames_after_damage_are_read(tmp_path):
    path = write_video(tmp_path / "a.mp4", red_frames(count=12), options={"g": "1"})
    with av.open(str(path)) as file:
        start = list(file.demux(video=0))[5].pos
    content = bytearray(path.read_bytes())
    content[start : start + 8] = b"\xff" * 8
    path.write_bytes(content)
    with pytest.raises(DamagedVideo, match=r"near frame 5\. The 11 frames"):
        frames_of(path)


def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        pictures, sound = file.add_stream("libx264", 25), file.add_stream("pcm_s16le", 8000, layout="mono")
        pictures.codec_context.width, pictures.codec_context.height = 96, 64
        for pixels in red_frames():
            file.mux(pictures.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        file.mux(pictures.encode() + sound.encode(silence) + sound.encode())
    assert len(frames_of(tmp_path / "a.mkv")) == count_frames(tmp_path / "a.mkv") == 9


def test_a_video_with_no_frame_is_named_and_leaves_no_file(toy, tmp_path):
    whole = write_video(tmp_path / "whole.mp4", red_frames(count=30))
    (tmp_path / "no-index.mp4").write_bytes(whole.read_bytes()[:5000])
    with pytest.raises(NightsegError, match=r"no-index\.mp4"):
        nightseg.segment(tmp_path / "no-index.mp4", toy, tmp_path / "out")
    assert not files(tmp_path / "out")
    write(tmp_path / "blocked/overlays", "a file where the folder should go")
    with pytest.raises(NightsegError, match="overlays is a file"):
        nightseg.segment(whole, toy, tmp_path / "blocked")


def test_an_oversized_video_is_refused_from_its_header(tmp_path):
    for size, limit in (("W14000 H14000", "150 megapixels"), ("W20000 H16", "16,384 pixels")):
        with pytest.raises(NightsegError, match=limit):
            describe_video(write(tmp_path / "a.y4m", f"YUV4MPEG2 {size} F25:1 C420\nFRAME\n"))


def test_a_mirrored_video_has_left_and_right_swapped():
    stored = decoded(VIDEOS / "mirror-h.mp4")[0]
    assert (stored != stored[:, ::-1]).any()
    np.testing.assert_array_equal(frames_of(VIDEOS / "mirror-h.mp4")[0], stored[:, ::-1])


@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
@pytest.mark.parametrize("transposed", [False, True])
def test_every_display_matrix_is_applied(across, down, transposed, tmp_path):
    (a, b), (c, d) = [(across, 0), (0, down)][:: -1 if transposed else 1]
    stored, matrix = noise(16, 32), [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    path = write_video(
        tmp_path / "a.mp4", [stored], "libx264rgb", options={"qp": "0"}, matrix=matrix, sample_aspect_ratio=Fraction(2)
    )
    rows, columns = np.mgrid[:16, :32]
    x, y = a * columns + c * rows, b * columns + d * rows  # as ISO 14496-12 defines it
    np.testing.assert_array_equal(frames_of(path)[0][y - y.min(), x - x.min()], stored)
    assert describe_video(path).pixel_aspect == (Fraction(1, 2) if transposed else 2)


def test_wide_pixels_stay_wide_and_the_model_sees_the_true_shape(toy, tmp_path):
    nightseg.segment(VIDEOS / "anamorphic.mp4", toy, tmp_path, video_masks=True, confidence=True)
    with av.open(str(tmp_path / "overlays/anamorphic.mp4")) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.width, stream.codec_context.height, stream.sample_aspect_ratio) == (64, 72, 2)
    mask = opened(tmp_path / "masks/anamorphic/000000.png")
    assert mask.shape == opened(tmp_path / "confidence/anamorphic/000000.png").shape == (72, 64)
    shown = video.with_square_pixels(frames_of(VIDEOS / "anamorphic.mp4")[0], Fraction(2))
    np.testing.assert_array_equal(mask, toy.segment(shown).mask[:, 1::2])


def planar_frame(rgb, size, red, blue, bits=8):
    """Limited-range 4:4:4 from a row of colours in [0, 1], given the weights of red and blue in luma."""
    luma = rgb @ (red, 1 - red - blue, blue)
    planes = [16 + 219 * luma, 128 + 112 * (rgb[:, 2] - luma) / (1 - blue), 128 + 112 * (rgb[:, 0] - luma) / (1 - red)]
    frame = av.VideoFrame(*size, "yuv444p" if bits == 8 else "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        row = np.repeat((values * 2 ** (bits - 8)).round(), size[0] // len(rgb)).astype("u1" if bits == 8 else "<u2")
        plane.update(np.tile(np.resize(row, plane.line_size // row.itemsize), size[1]))
    return frame


@pytest.mark.parametrize(
    ("size", "tag", "weights"),
    [
        ((1280, 720), 2, (0.2126, 0.0722)),
        ((720, 1280), 2, (0.2126, 0.0722)),
        ((720, 576), 2, (0.299, 0.114)),
        ((1280, 720), 6, (0.299, 0.114)),
        ((64, 48), 1, (0.2126, 0.0722)),
    ],
)
def test_the_colour_matrix_follows_the_tag_or_else_the_size(size, tag, weights, tmp_path):
    colour = np.array([[40, 200, 60]])
    frame = planar_frame(colour / 255, size, *weights)
    path = write_video(tmp_path / "a.mp4", [frame], options={"preset": "ultrafast"}, pix_fmt="yuv444p", colorspace=tag)
    np.testing.assert_allclose(frames_of(path)[0][9, 9], colour[0], atol=3)


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    """For a display of 1,000 nits, as in ITU-R BT.2100."""
    scene = nits / 1000 * (nits / 1000 @ (0.2627, 0.678, 0.0593))[:, None] ** (1 / 1.2 - 1)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)])
@pytest.mark.slow
def test_hdr_looks_like_standard_range_and_keeps_its_highlights_apart(transfer, encode, tmp_path):
    colours = np.array([[12] * 3, [40] * 3, [110] * 3, [200] * 3, [170, 80, 60], [70, 110, 180]])
    into_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = np.concatenate([203 * (colours / 255) ** 2.4 @ into_bt2020.T, [[250] * 3, [800] * 3]])
    frame = planar_frame(encode(nits), (128, 16), 0.2627, 0.0593, bits=10)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    path = write_video(tmp_path / "a.mp4", [frame], options={"qp": "0"}, pix_fmt="yuv444p10le", **tags)
    found = to_float(frames_of(path)[0])[8, 8::16] * 255
    np.testing.assert_allclose(found[:6], colours, atol=5)
    assert 230 < found[6, 1] < found[7, 1] - 4


def test_interlaced_frames_lose_their_combs(tmp_path):
    frames = np.zeros((6, 64, 128, 3), np.uint8)
    for index, frame in enumerate(frames):  # a bar that moves between the two fields
        frame[0::2, 16 * index : 16 * index + 8] = frame[1::2, 16 * index + 8 : 16 * index + 16] = 255

    def combing(pictures):
        return np.abs(np.diff(np.array(pictures, int), axis=1)).mean()

    interlaced = write_video(tmp_path / "a.mp4", frames, options={"x264-params": "tff=1", "crf": "5"})
    assert combing(frames_of(interlaced)) < combing(decoded(interlaced)) / 10
    assert [timing.start * timing.base * 25 for _, timing in read_video(interlaced)] == list(range(6))
    progressive = write_video(tmp_path / "b.mp4", frames)
    np.testing.assert_array_equal(frames_of(progressive), decoded(progressive))


def test_a_video_and_its_extracted_frames_each_get_masks(toy, tmp_path):
    nightseg.segment(MEDIA / "video-and-frames", toy, tmp_path, video_masks=True)
    assert set(files(tmp_path / "masks")) == {f"{top}/00000{n}.png" for top in ("drive", "drive.mp4") for n in range(3)}
    assert len(decoded(tmp_path / "overlays/drive.mp4")) == 3
