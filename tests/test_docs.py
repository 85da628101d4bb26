"""The manual: its reference is current, and its commands and Python run.

Each page runs from top to bottom in a folder of its own. `STAND_INS` gives it the files that it names, `quick` says
how the work is shortened, and `ELSEWHERE` lists the only lines that are not run here.
"""

import re
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
import typer
import write_reference
from helpers import ROOT, TINY, opened, save, write
from media import write_video
from PIL import Image

import nightseg
from nightseg import locate
from nightseg.cli.commands import app
from nightseg.files import read_yaml
from nightseg.training.settings import dotted

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [path for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")) if BLOCK.search(path.read_text())]

# What a page may name without making it, by the kind of file that stands in.
STAND_INS = {
    "day": ["DATA", "sample/day", "bdd/train", "kitti/train", "camvid/train", "mine", "public"],
    "night": ["sample/night", "corrected", "work/corrections"],
    "night/images": ["night-drive", "night-footage", "frames"],
    "night/images/rendered-0.jpg": ["street.jpg"],
    "clip.mp4": ["drive.mp4", "dashcam.mp4", "night-drive.mp4", "other-drive.mp4"],
    "bonnet.png": ["bonnet.png"],
    "map.yaml": ["map.yaml"],
    "run": ["runs/day", "out/models/taught-1"],
}
# A nightseg command on such a line is still parsed, and a script must exist.
ELSEWHERE = {
    r"make |pip install |python3 -m venv |\. \.venv": "CI itself installs and tests in this way",
    r"python (benchmarks|scripts)/": "it takes minutes to hours, on real data",
    r"nightseg serve|curl |export NIGHTSEG_TOKEN": "test_serve_api.py starts servers",
    r"nightseg segment (0|rtsp:)": "test_live.py plays cameras",
    r"nightseg study ": "test_studies.py runs each study",
    r"nightseg render ": "test_streets.py renders",
    r"torchrun |srun |nightseg .* --devices ": "test_resilience.py starts several processes",
    r"(?s).*(InferenceSession|readNetFromONNX|compile_model)": "test_export.py runs these scripts, on real exports",
}


def test_the_reference_is_current():
    stale = [path.name for path, text in write_reference.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make docs`."


def test_the_site_and_the_readme_lead_to_every_page():
    pages = {path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md")}
    listed = set(re.findall(r"[\w/]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert listed == pages | {"README.md", "CONTRIBUTING.md", "CHANGELOG.md"}
    assert set(re.findall(r"\]\(docs/([\w/]+\.md)", (ROOT / "README.md").read_text())) == pages


def test_every_recipe_key_is_explained(run):
    explained = {key: text for key, _, text in write_reference.recipe_keys()}
    assert not [key for key, text in explained.items() if not text]
    assert dotted(read_yaml(run / "recipe.yaml")).keys() <= explained.keys()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Three frames of the sample at 160×90, and the other stand-ins."""
    folder = tmp_path_factory.mktemp("stand-ins")
    for time in ("day", "night"):
        for path in sorted((ROOT / "sample" / time).glob("*/rendered-[012].*")):
            small = Image.open(path).resize((160, 90), Image.Resampling.NEAREST)
            save(folder / path.relative_to(ROOT / "sample"), small)
        shutil.copy(ROOT / "sample" / time / "classes.txt", folder / time)
    write_video(folder / "clip.mp4", [opened(path) for path in sorted(folder.glob("night/images/*"))])
    save(folder / "bonnet.png", np.repeat(np.arange(90) > 80, 160).reshape(90, 160))
    write(folder / "map.yaml", "terrain: vegetation")
    nightseg.train(folder / "day", folder / "run", settings=TINY, steps=1, report=False)
    return folder


@pytest.fixture
def quick(run, monkeypatch):
    """`fast` stands in for the other bundled models and every teacher, and a toy for a bundled model that is exported.

    A run takes one step, without its report. A stream's address plays the clip.
    """
    find, export, stream = locate.find, nightseg.export, nightseg.Segmenter.stream

    def one_step(function, *arguments, **options):
        shutil.rmtree(options.get("out") or arguments[-1], ignore_errors=True)  # examples may be alternatives
        teacher = {"teacher": "fast"} if options.get("teacher") else {}
        return function(*arguments, **options | teacher | {"minutes": None, "steps": 1, "report": False})

    def export_toy(model, *arguments, **options):
        return export(run if model in locate.bundled_names() else model, *arguments, **options)

    def stream_clip(model, source, **options):
        return stream(model, "drive.mp4" if str(source).startswith("rtsp:") else source, **options)

    monkeypatch.setattr(locate, "find", lambda model: find("fast" if model in locate.bundled_names() else model))
    monkeypatch.setattr(nightseg.Segmenter, "stream", stream_clip)
    monkeypatch.setattr(nightseg, "export", export_toy)
    for name in ("train", "adapt", "teach", "distil"):
        monkeypatch.setattr(nightseg, name, partial(one_step, getattr(nightseg, name)))


def place_stand_ins(text, originals, folder):
    for original, names in STAND_INS.items():
        for name in (name for name in names if f"--out {name}" not in text):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(originals / original)


def check_without_running(words):
    if "nightseg" in words:
        name, *arguments = words[words.index("nightseg") + 1 :]
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    elif words[0] == "python":
        assert (ROOT / words[1]).is_file()


def runs_elsewhere(code):
    return any(re.match(pattern, code) for pattern in ELSEWHERE)


@pytest.mark.slow
@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_a_pages_commands_and_python_run(page, originals, cli, tmp_path, monkeypatch):
    text = page.read_text()
    place_stand_ins(text, originals, tmp_path)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, code in BLOCK.findall(text):
        if language == "python":
            if not runs_elsewhere(code):
                exec(code, variables)
            continue
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if runs_elsewhere(line):
                check_without_running(words)
            elif words:
                assert words[0] == "nightseg", f"Say in ELSEWHERE why this is not run: {line}"
                outcome = cli(*words[1:])
                assert outcome.status == 0, f"{line}\n{outcome.err}"
