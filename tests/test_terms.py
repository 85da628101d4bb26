import pytest
import timm
import yaml
from helpers import ROOT, SAMPLE
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import nightseg
from nightseg.card import encode_card, read_card
from nightseg.locate import BUNDLED, locate
from nightseg.terms import OPEN_TERMS, is_non_commercial, is_open

BRIEF = {"steps": 2, "report": False, "device": "cpu"}
SMALL = {"crop": [64, 64], "batch": 2}


@pytest.fixture
def small_open(tmp_path):
    """`open` with a small working size, since its encoder is slow."""
    card = replace(read_card(locate("open")), size=(70, 98))
    save_file(load_file(locate("open")), tmp_path / "open.safetensors", {"nightseg": encode_card(card)})
    return tmp_path / "open.safetensors"


def test_everything_behind_open_is_permissive():
    card, recipe = read_card(locate("open")), yaml.safe_load((ROOT / "recipes/bundled-open.yaml").read_text())
    # No model came before it: a card would hold that one's terms, and the recipe its name.
    assert (card.recipe, card.trained_on) == ("bundled-open", "renders/night, renders/day")
    assert not recipe.keys() & {"init", "teacher", "experts", "reflectance"}
    own, *encoders = card.terms.splitlines()
    assert own == recipe["terms"].strip() == OPEN_TERMS
    repositories = [one.repository for one in card.borrowed.values()]
    assert encoders == [f"Encoder {repository}: apache-2.0." for repository in repositories]
    assert repositories == [f"timm/{card.spec.encoder}"]
    assert timm.models.get_pretrained_cfg(card.spec.encoder).license == "apache-2.0"
    # Nor do its inputs hold learnt weights, as `dlinv` does.
    assert (card.spec.input, card.spec.detail, card.spec.beside) == ("lifted-rgb", "lifted-rgb", ())


def test_the_generator_has_no_assets_but_its_code():
    files = [path for path in (ROOT / "src/nightseg/streets").rglob("*.*") if "__pycache__" not in path.parts]
    assert {path.suffix for path in files} == {".py"}


def test_only_open_is_open():
    cards = {path.relative_to(BUNDLED).as_posix(): read_card(path) for path in BUNDLED.rglob("*.safetensors")}
    assert [name for name, card in cards.items() if is_open(card)] == ["open.safetensors"]
    assert [name for name, card in cards.items() if not is_non_commercial(card)] == ["open.safetensors"]


@pytest.mark.parametrize(
    ("line", "stays_open"),
    [
        ("Our own footage.", True),
        ("Mapillary: CC BY-SA 4.0.", True),
        ("Encoder timm/some.net: cc-by-nc-4.0.", False),
        ("nuImages: CC BY-NC-SA 4.0.", False),
        ("Noncommercial use only.", False),
        ("For not-for-profit use.", False),
    ],
)
def test_one_non_commercial_line_decides(line, stays_open):
    card = read_card(locate("open"))
    derived = replace(card, terms=f"{card.terms}\n{line}")
    assert (is_open(derived), is_non_commercial(derived)) == (stays_open, not stays_open)
    assert not is_open(replace(card, terms=line))


@pytest.mark.parametrize("command", ["adapt", "teach", "distil"])
@pytest.mark.slow
def test_what_is_made_from_open_stays_open(command, small_open, night, tmp_path):
    out, footage = tmp_path / "run", night / "images"
    if command == "adapt":
        made = nightseg.adapt(small_open, None, footage, out, settings={"footage.guard": False}, **BRIEF)
    elif command == "teach":
        made = nightseg.teach(small_open, night, out, settings=SMALL | {"rehearsal.crops": 2}, **BRIEF)
    else:
        student = SMALL | {"model.encoder": "toy-norm"}
        made = nightseg.distil(small_open, None, out, target=footage, settings=student, **BRIEF)
    assert is_open(made.card)
    assert yaml.safe_load((out / "recipe.yaml").read_text())["teacher"] != "accurate"


def test_segment_says_once_that_a_model_is_non_commercial(cli, run, tmp_path):
    def notices(model, out):
        outcome = cli("segment", SAMPLE / "night/images", "--model", model, "--out", tmp_path / out, "--no-overlays")
        assert outcome.status == 0
        return [line for line in outcome.err.splitlines() if "commercial" in line]

    (line,) = notices("fast", "fast")
    assert "--model open" in line
    assert not notices(run, "own")
