import os
import time

import pytest
import yaml

from nightseg import NightsegError
from nightseg.files import parse_yaml, read_json, read_text, read_yaml, subfolders, walk

ENCODINGS = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_reads_alike_however_it_was_saved(mark, encoding, end, tmp_path):
    path = tmp_path / "map.yaml"
    path.write_bytes(f"{mark}vélo: bicycle{end}道路:\troad{end}".encode(encoding))
    assert read_text(path) == "vélo: bicycle\n道路:\troad\n"
    assert read_yaml(path) == {"vélo": "bicycle", "道路": "road"}


def test_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "classes.txt").write_bytes("road\nvélo\n".encode("cp1252"))
    with pytest.raises(NightsegError, match=r"line 2\. Save it as UTF-8"):
        read_text(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    ("read", "size", "limit"), [(read_yaml, 250_001, "250 kB"), (read_text, 100_000_001, "100 MB")]
)
def test_a_file_past_its_limit_is_refused(read, size, limit, tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", size)
    with pytest.raises(NightsegError, match=f"limit of {limit}"):
        read(tmp_path / "large")


def nested_aliases(opening, closing):
    levels = [f"a{n}: &a{n} {opening}{', '.join([f'*a{n - 1}'] * 9)}{closing}" for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: y}", *levels])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("batch: 2\nsteps: 3\nbatch: 4", "line 3 .* 'batch' is given twice, first on line 1"),
        ("model:\n  input: W\n  'input': N", "line 3 .* twice"),
        ("{1: a, '1': b}", "twice"),
        ("{1: a, 1.0: b}", "twice"),
        (nested_aliases("[", "]"), "aliases expand past"),
        (nested_aliases("{<<: [", "]}"), "aliases expand past"),
        ("a: &a [*a]", "inside what it refers to"),
        ("[" * 50_000, "limit of 20 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(30)), "limit of 20 levels"),
        ("a: !!int x", "line 1 .* no int"),
        ("a: !!bool x", "no bool"),
        ('a: "\\UFFFFFFFF"', "not valid YAML"),
        ("a: \0", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_unclear_or_unbounded_yaml_is_refused_at_once(text, reason):
    start = time.process_time()
    with pytest.raises(NightsegError, match=reason):
        parse_yaml(text, "mine.yaml")
    assert time.process_time() - start < 3


def test_a_key_may_replace_a_merged_one():
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: [*b, *a], z: !!float 1e-4}"
    assert parse_yaml(text, "") == yaml.safe_load(text)
    assert parse_yaml(text, "")["c"] == {"x": 1, "y": 3, "z": 1e-4}


def test_values_mean_what_was_typed():
    found = parse_yaml("minutes: 1:30\nsteps: 0100\nname: 2026-13-45\nmodel:\n\tinput: W", "")
    assert found == {"minutes": "1:30", "steps": 100, "name": "2026-13-45", "model": {"input": "W"}}


def test_deep_json_is_refused(tmp_path):
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(NightsegError, match="nested too deeply"):
        read_json(tmp_path / "deep.json", list, "COCO")


@pytest.fixture
def tree(tmp_path):
    for name in ("top/a/1.png", "top/b/2.png", "top/c/3.png", "beside/4.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    return tmp_path / "top"


def test_links_that_lead_back_neither_stop_a_walk_nor_widen_it(tree, caplog):
    for name, target in (("loop.png", "loop.png"), ("here", "."), ("a/up", "../.."), ("gone.png", "nowhere")):
        (tree / name).symlink_to(target)
    assert [path.name for path in walk(tree)] == ["gone.png", "1.png", "2.png", "3.png"]
    assert "loop.png is a link to itself" in caplog.text
    assert [folder.name for folder in subfolders(tree)] == ["a", "b", "c"]


def test_an_unreadable_folder_is_never_skipped_silently(tree, monkeypatch):
    scandir = os.scandir

    def refuse_b(path):  # permissions do not bind root, whom CI runs as
        if os.fspath(path) == str(tree / "b"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_b)
    with pytest.raises(NightsegError, match="b cannot be read: Permission denied"):
        list(walk(tree))
    messages = []
    assert [path.name for path in walk(tree, messages.append)] == ["1.png", "3.png"]
    assert len(messages) == 1
