import sys

import numpy as np
import pytest
from helpers import noise, save, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import nightseg
from nightseg import NightsegError
from nightseg.data.layouts import open_dataset
from nightseg.data.masks import count_pairs, open_mask

MASK = np.tile(np.array([0, 1, 2, 255], np.uint8), (40, 10))
COLOURS = np.array([(10, 20, 30), (255, 0, 0), (0, 0, 255)], np.uint8)
COLOURED = "a #0a141e\nb 255 0 0\nc, 0, 0, 255\n"


def dataset(folder, *masks, classes="a\nb\nc\n", suffix="png"):
    for index, mask in enumerate(masks):
        save(folder / "images" / f"{index}.png", noise(40, 40))
        save(folder / "masks" / f"{index}.{suffix}", mask)
    write(folder / "classes.txt", classes)
    return open_dataset(folder)


def with_palette(mask, colours):
    image = Image.fromarray(mask)
    image.putpalette(np.resize(colours, (256, 3)).tobytes())
    return image


@pytest.mark.parametrize(
    "stored",
    [
        MASK,
        with_palette(MASK, COLOURS),
        np.dstack([MASK] * 3),
        np.dstack([MASK, MASK * 0 + 255]),
        MASK.astype(np.uint16),
    ],
)
def test_indices_survive_every_way_of_saving_them(stored, tmp_path):
    np.testing.assert_array_equal(dataset(tmp_path, stored).load(0)[1], MASK)


@pytest.mark.parametrize("channel", [0, 2])
@pytest.mark.parametrize("classes", ["a\nb\nc", COLOURED])
def test_indices_in_one_channel(channel, classes, tmp_path):
    stored = np.zeros((40, 40, 3), np.uint8)
    stored[..., channel] = MASK % 3
    np.testing.assert_array_equal(dataset(tmp_path, stored, classes=classes).load(0)[1], MASK % 3)


def test_red_on_black_is_a_colour_and_never_read_as_ignore(tmp_path):
    with pytest.raises(NightsegError, match="is a colour mask"):
        dataset(tmp_path, np.dstack([(MASK == 1) * np.uint8(255), MASK * 0, MASK * 0])).load(0)


def test_colours_are_read_from_rgb_rgba_and_reordered_palettes(tmp_path):
    mask = MASK % 3
    forms = COLOURS[mask], np.dstack([COLOURS[mask], mask * 0 + 255]), with_palette(2 - mask, COLOURS[::-1]), mask
    found = dataset(tmp_path, *forms, classes=COLOURED)
    for index in range(4):
        np.testing.assert_array_equal(found.load(index)[1], mask)


def test_a_few_stray_colours_are_ignored_and_many_are_a_fault(tmp_path):
    few, many = COLOURS[MASK % 3], COLOURS[MASK % 3]
    few[0, :3], many[:5] = 9, (1, 2, 3)
    assert dataset(tmp_path, few, many, classes=COLOURED).load(0)[1][0, :4].tolist() == [255, 255, 255, 0]
    (survey,) = nightseg.check(tmp_path)
    assert "3 stray pixels" in survey.notes[0]
    assert "1.png has 200 pixels of the colour (1, 2, 3)" in survey.faults[0]


@pytest.mark.parametrize("palette", [False, True])
@given(width=st.integers(1, 99), share=st.floats(0, 0.75))
def test_masks_of_any_width_read_whole_or_are_named(palette, width, share, tmp_path_factory):
    mask = noise(50, width)[..., 0].copy()
    path = save(tmp_path_factory.mktemp("mask") / "cut.png", with_palette(mask, COLOURS) if palette else mask)
    np.testing.assert_array_equal(open_mask(path).pixels, mask)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(NightsegError, match=r"cut\.png"):
        open_mask(path)


def test_a_colour_can_mean_ignore(tmp_path):
    stored = np.where(MASK[..., None] == 255, 0, COLOURS[MASK % 3]).astype(np.uint8)
    np.testing.assert_array_equal(dataset(tmp_path, stored, classes="ignore #000000\n" + COLOURED).load(0)[1], MASK)


def test_255_is_the_second_of_two_classes_only_if_no_mask_holds_a_1(tmp_path):
    binary = np.where(MASK == 255, MASK, 0)
    found = dataset(tmp_path / "binary", binary * 0, binary, binary > 0, classes="ground\ncar")
    assert found.load(1)[1].max() == 255  # the 1-bit file holds a 1
    found = dataset(tmp_path / "plain", binary * 0, binary, classes="ground\ncar")
    np.testing.assert_array_equal(found.load(1)[1], binary // 255)
    assert "255 is read as 'car'" in found.notes[0]


def test_check_names_each_fault_and_train_stops_on_them(tmp_path, cli):
    dataset(tmp_path, MASK, MASK // 2 * 7, MASK[:30], MASK, MASK, COLOURS[MASK % 3])
    (tmp_path / "masks/3.png").unlink()
    Image.fromarray(MASK).save(tmp_path / "masks/4.png", "JPEG")
    (tmp_path / "images/0.png").write_bytes(b"")
    expected = (
        "0.png is empty",
        "1.png holds the value",
        "2.png is 40×30",
        "3.png has no mask",
        "4.png is a JPEG",
        "5.png is a colour mask",
    )
    checked, trained = (
        cli("check", tmp_path),
        cli("train", tmp_path, "--out", tmp_path / "run", "--set", "model.encoder=toy"),
    )
    assert checked.status == trained.status == 1
    assert all(fault in checked.out and fault in trained.err for fault in expected)
    assert not (tmp_path / "run/recipe.yaml").exists()


def test_a_mask_drawn_on_the_upright_picture_lines_up(tmp_path):
    found, tags = dataset(tmp_path, MASK[:20]), Image.Exif()
    tags[0x0112] = 6
    save(tmp_path / "images/0.png", np.rot90(noise(20, 40)), exif=tags)
    np.testing.assert_array_equal(found.load(0)[0], noise(20, 40))


@given(masks=arrays(np.uint8, (2, 7, 9)))
def test_pairs_are_counted_exactly(masks):
    expected = np.zeros((256, 256), int)
    np.add.at(expected, tuple(masks), 1)
    np.testing.assert_array_equal(count_pairs(*masks), expected)


@pytest.mark.parametrize("mode", ["L", "P"])
def test_a_png_mask_needs_no_ffmpeg_and_its_checksum_is_tested(mode, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    values = np.arange(64, dtype=np.uint8).reshape(8, 8)
    path = save(tmp_path / "mask.png", Image.fromarray(values).convert(mode))
    assert np.array_equal(open_mask(path).pixels, values)
    content = bytearray(path.read_bytes())
    content[content.index(b"IEND") - 5] ^= 1  # in the checksum of the pixels
    path.write_bytes(content)
    with pytest.raises(NightsegError, match="cannot be read"):
        open_mask(path)
