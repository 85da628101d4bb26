import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightseg import NightsegError
from nightseg.data.class_lines import read_class_lines
from nightseg.data.classes import classes_of, read_class_list

SCENE = ("sky", "traffic light", "car")


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "classes.txt"
        path.write_bytes(text.encode())
        return classes_of(read_class_lines(path), path)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "name\nsky\ntraffic light\ncar",
        "Class Name\n-----\nsky\ntraffic light\ncar",
        "classes:\n  - sky\n  - traffic light\n  - car",
        "0 sky\n1 traffic light\n2 car",
        "2: car\n0: sky\n1: traffic light",
        "0,sky\n1,traffic light\n2,car",
        "0\tsky\n1\t\ttraffic light\n2\tcar",
        "0. sky\n1) traffic light\n2 - car",
        "car 2\nsky 0\ntraffic light 1",
        "sky = 0\ntraffic light = 1\ncar = 2",
        '"0";"sky"\n"1";"traffic light"\n"2";"car"',
        "\"sky\"\n'traffic light'\n“car”",
        "sky,\ntraffic light;\ncar,,\n,,\n",
        "# mine\nsky  # above\ntraffic light // lamps, too\ncar #parked",
        "sky, traffic light, car",
        "sky;traffic light;car\n",
        '["sky", "traffic light", "car"]',
        'names = [\n  "sky", "traffic light",\n  "car",\n]',
        "{0: 'sky', 1: 'traffic light', 2: 'car'}",
        "id name\n0 sky\n1 traffic light\n2 car",
        "Pixel Value, Class\n0, sky\n1, traffic light\n2, car",
        "sep=;\nMy labels\n\nName;Notes;ID\ncar;parked, too;2\nsky;;0\ntraffic light;lamps;1",
        ",name\n0,sky\n1,traffic light\n2,car",
        "label,name\n0,sky\n1,traffic light\n2,car",
        "| id | name |\n|---|---|\n| 0 | sky |\n| 1 | traffic light |\n| 2 | car |",
        "sky\u00a0\ntraffic\u00a0light\n\u200bcar\n\x1a",
        "__ignore__\nsky\ntraffic light\ncar",
        "sky\ntraffic light\ncar\n255 unlabeled",
    ],
)
def test_every_way_of_typing_a_list_gives_the_clean_one(text, read):
    classes, encoding = read(text)
    assert (classes.names, encoding.values) == (SCENE, {0: 0, 1: 1, 2: 2, 255: 255})


@pytest.mark.parametrize(
    "text",
    [
        "sky #4682b4  # blue\ncar #00008E",
        "sky 70 130 180\ncar, 0, 0, 142",
        "sky: (70, 130, 180)\ncar: rgb(0,0,142)",
        "70 130 180\tsky\n0 0 142 car",
        "0 sky 70 130 180\n1 car 0 0 142",
        "0 #4682b4 sky\n1 #00008e car",
        "#4682b4 sky\n#facade\n#00008e car",
        "colour,name\n#4682b4,sky\n#00008e,car",
        "name,r,g,b\nsky,70,130,180\ncar,0,0,142",
        'class,colour\nsky,"70,130,180"\ncar,#00008e',
        "name r g b\nsky 70 130 180\ncar 0 0 142",
        "# label:color_rgb:parts:actions\nsky:70,130,180::\ncar:0,0,142::",
    ],
)
def test_every_way_of_giving_colours(text, read):
    classes, encoding = read(text)
    assert (classes.names, encoding.colours) == (("sky", "car"), {(70, 130, 180): 0, (0, 0, 142): 1})


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("7 road\n26 car\n23 sky\n0 ignore", ("road", "sky", "car"), {7: 0, 23: 1, 26: 2, 0: 255, 255: 255}),
        ("0 road\n1 car\n2 car", ("road", "car"), {0: 0, 1: 1, 2: 1, 255: 255}),
        ("0 road\n255 car", ("road", "car"), {0: 0, 255: 1}),
        ("road\nIgnore\ncar\nvoid\n9 ignore", ("road", "car"), {0: 0, 1: 255, 2: 1, 3: 255, 9: 255, 255: 255}),
    ],
)
def test_numbers_are_what_the_masks_hold(text, names, values, read):
    classes, encoding = read(text)
    assert (classes.names, encoding.values) == (names, values)


@pytest.mark.parametrize(
    "names",
    [
        ("road", "2 wheeler", "car"),
        ("lane 1", "lane 2", "road"),
        ("0", "1", "2"),
        ("no label", "C#", "sign: stop", "Traffic Sign (Back)", "driver's hand"),
        ("red", "green", "blue"),
        ("<b>x</b>", "=1+1", "-", "道路"),
    ],
)
def test_names_that_only_look_like_something_else_are_kept(names, read):
    assert read("\n".join(names))[0].names == names


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("road\ncar\nRoad", "line 3 .* twice, as 'road' on line 1"),
        ("road\n\nroad", "line 3 .* twice"),
        ("traffic light\ntraffic_light", "line 2 .* twice"),
        ("0 sky\n1 road\ncar", "line 3 .* a number for some classes only"),
        ("0 sky\n1 road\n1 car", "line 3 .* value 1 is also line 2's"),
        ("0 sky\n300 road", "line 2 .* 0 to 255"),
        ("sky\nroad, car", "line 2 .* one class or several"),
        ("Street classes\nsky\nroad", "line 1 .* a title or a class"),
        ("2\nsky\nroad", "line 1 .* a title or a class"),
        ("Zurich\nname\nsky\nroad", "line 2 .* a heading"),
        ("name,id,trainId\nroad,7,0\ncar,26,13", "line 1 .* which column"),
        ("name,count\nroad,70\ncar,26", "line 1 .* which column"),
        ("id,name\n0,road\nx,car", "line 3 .* not a whole number"),
        ("a #ff0000\nb", "line 2 .* some classes only"),
        ("a #ff0000\nb #ff0000", "line 2 .* same colour"),
        ("a 1 2 300", "line 1 .* 0 to 255"),
        ("\n", "0 classes"),
        ("sky\nPK\x03\x04", "line 2 is not plain text"),
        ("a\n" + "b" * 201, "line 2 .* 200 characters"),
        ("a\n" * 10_001, "limit of 10,000 classes"),
        ("a" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_an_unclear_list_is_refused_by_its_line(text, reason, read):
    with pytest.raises(NightsegError, match=reason):
        read(text)


@pytest.mark.parametrize("filler", [" ", "\t", " \t", ",", ", ", ":", "1 ", '"', "#", "("])
def test_a_long_line_costs_no_more_than_its_length(filler, read):
    start = time.process_time()
    try:
        names = read(f"road{filler * 30_000}x\ncar")[0].names
    except NightsegError as error:
        assert "line 1" in str(error) and len(str(error)) < 500
    else:
        assert names == ("road x", "car")
    assert time.process_time() - start < 2


@given(
    names=st.lists(
        st.from_regex(r"x[a-zéß道]{1,6}( [a-z]{2,5})?", fullmatch=True),
        min_size=2,
        max_size=8,
        unique_by=lambda name: name.casefold().replace(" ", ""),
    ),
    form=st.sampled_from(["{1}", '"{1}"', "{1},", "{1}  # note", "{0} {1}", "{0}: {1}", "{0},{1}", "{1};{0}", "- {1}"]),
    heading=st.sampled_from([[], ["name"], ["# classes"]]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_names_read_alike_however_they_were_saved(names, form, heading, end, encoding, tmp_path_factory):
    path = tmp_path_factory.mktemp("list") / "classes.txt"
    path.write_bytes(end.join([*heading, *(form.format(*pair) for pair in enumerate(names))]).encode(encoding))
    assert read_class_list(path)[0].names == tuple(names)
