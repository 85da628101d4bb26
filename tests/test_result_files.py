import base64
import io
import json
import re

import numpy as np
import pytest
from helpers import noise, opened, save, write
from hypothesis import given
from hypothesis import strategies as st

from nightseg import NightsegError
from nightseg.result_files import blank_seal, check_destination, write_sealed


def labelled(folder, height=4, width=6):
    """The arguments that score a perfect prediction."""
    mask = np.broadcast_to(np.arange(width) >= width // 2, (height, width)).astype(np.uint8)
    write(folder / "data/classes.txt", "road\ncar")
    save(folder / "data/images/0.png", noise(height, width))
    save(folder / "data/masks/0.png", mask)
    save(folder / "predicted/0.png", mask)
    return "evaluate", folder / "data", "--predictions", folder / "predicted"


@pytest.fixture
def no_scoring(monkeypatch):
    monkeypatch.setattr("nightseg.evaluation.evaluate.open_dataset", None)


@given(pieces=st.lists(st.binary(min_size=1, max_size=20), min_size=2, max_size=4), data=st.data())
def test_any_change_breaks_the_seal(pieces, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("sealed") / "file"
    write_sealed(path, blank_seal("page").encode().join(pieces), "page")
    check_destination(path, "page")
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    with pytest.raises(NightsegError, match="is kept"):
        check_destination(path, "page")


@pytest.mark.parametrize(("flag", "other_flag"), [("--json", "--report"), ("--report", "--json")])
def test_only_an_unchanged_result_of_the_same_kind_is_replaced(flag, other_flag, tmp_path, cli):
    line, path = labelled(tmp_path), write(tmp_path / "result", "")
    assert [cli(*line, flag, path).status for _ in range(2)] == [0, 0]
    assert "is not marked" in cli(*line, other_flag, path).err
    edited = path.read_bytes().replace(b"road", b"ROAD")
    path.write_bytes(edited)
    outcome = cli(*line, flag, path)
    assert (outcome.status, "was changed" in outcome.err, path.read_bytes()) == (1, True, edited)


@pytest.mark.parametrize("command", ["evaluate", "stress"])
@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        ("--report index.html", 1, "is not marked"),
        ("--json mine.json", 1, "is not marked"),
        ("--json same --report folder/../same", 2, "both need the path"),
        ("--json same --report same/report.html", 2, "both need the path"),
        ("--json folder", 1, "is a folder"),
        ("--report mine.json/report.html", 1, "Cannot write"),
        (f"--json {'long' * 80}", 1, "Cannot write"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_destinations_are_checked_before_the_work(
    command, flags, status, reason, tmp_path, cli, monkeypatch, no_scoring
):
    monkeypatch.chdir(tmp_path)
    mine = {"index.html": "<!doctype html><p>Mine", "mine.json": json.dumps([{"model": "mine"}], indent=1)}
    for name, text in mine.items():
        write(tmp_path / name, text)
    (tmp_path / "folder").mkdir()
    outcome = cli(command, "data", *flags.split())
    assert (outcome.status, reason in outcome.err) == (status, True)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == mine


def test_a_link_is_written_through(tmp_path, cli):
    (tmp_path / "latest.json").symlink_to(tmp_path / "scores.json")
    cli(*labelled(tmp_path), "--json", tmp_path / "latest.json")
    assert (tmp_path / "latest.json").is_symlink()
    assert json.loads((tmp_path / "scores.json").read_text())[0]["miou"] == 100


def test_a_failing_report_loses_no_scores(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("nightseg.report.plots.bars", lambda *_: 1 / 0)
    outcome = cli(*labelled(tmp_path), "--json", tmp_path / "scores.json", "--report", tmp_path / "report.html")
    assert (outcome.status, "report.html was not written: division by zero" in outcome.err) == (1, True)
    assert re.search(r"mIoU +100.0", outcome.out)
    assert json.loads((tmp_path / "scores.json").read_text())[0]["miou"] == 100


@pytest.mark.parametrize(("size", "shown"), [((20, 20000), (32, 420)), ((20000, 20), (420, 32))])
def test_the_report_shows_a_thin_strip(size, shown, tmp_path, cli):
    assert cli(*labelled(tmp_path, *size), "--report", tmp_path / "report.html").status == 0
    embedded = re.findall(r'data:image/(?:png|jpeg);base64,([^"]+)', (tmp_path / "report.html").read_text())
    assert [opened(io.BytesIO(base64.b64decode(one))).shape[:2] for one in embedded] == [shown] * 4
