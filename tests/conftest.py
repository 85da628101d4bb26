import logging
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import TINY, make_dataset
from hypothesis import settings

import nightseg
import nightseg.runtimes  # turns telemetry off before any test imports onnxruntime
from nightseg.cli import main

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["NIGHTSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def day(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "day", "day")


@pytest.fixture(scope="session")
def night(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "night", "night")


@pytest.fixture(scope="session")
def run(day, tmp_path_factory):
    """A finished run of a toy network."""
    folder = tmp_path_factory.mktemp("runs") / "toy"
    nightseg.train(day, folder, val=day, settings=TINY, steps=120)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return nightseg.load(run)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NIGHTSEG_DATA"):
        pytest.skip("NIGHTSEG_DATA is not set")
    return Path(os.environ["NIGHTSEG_DATA"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""
    monkeypatch.delenv("NIGHTSEG_DEBUG", raising=False)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["nightseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        # Whichever test first needs a kernel is told that it is being compiled.
        outcome = Outcome(stop.value.code or 0, out, re.sub(r"(?m)^Compiling a kernel.*\n", "", err))
        assert "Unexpected" not in outcome.err
        return outcome

    yield invoke
    logger = logging.getLogger("nightseg")
    logger.handlers, logger.propagate = [], True
