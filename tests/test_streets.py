import math

import numpy as np
import pytest
from helpers import ROOT, opened, write
from hypothesis import given
from hypothesis import strategies as st

import nightseg
from nightseg.data.classes import CITYSCAPES_NAMES
from nightseg.streets.assets.boundaries import fence
from nightseg.streets.draws import Draws
from nightseg.streets.frame import render_frame, trace_mask
from nightseg.streets.layout import build_scene
from nightseg.streets.materials import CLASSES, Finish, Material
from nightseg.streets.scene import Road, Scene
from nightseg.streets.shading import Lights, Shader
from nightseg.streets.shapes import Light, Mesh, box, moved, panel
from nightseg.streets.tracing import Geometry
from nightseg.streets.viewpoint import Viewpoint
from nightseg.streets.weather import Weather

NAMES = [*CITYSCAPES_NAMES, "ego vehicle"]
# A right angle of view, from 1 m up: a point at x, y, z falls in column 50 + 50 x / z and row 50 − 50 (y − 1) / z.
LEVEL = Viewpoint(np.array([0.0, 1, 0]), 0, 0, 0, 1, 1, 0)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_the_dark(meshes, light):
    black = np.zeros((3, 1), np.float32)
    weather = Weather(black, black, black, 0, black, 1e9, None, 0)
    shader = Shader(Geometry(meshes), Lights([light], LEVEL), weather, np.random.default_rng(0))
    return shader.picture(LEVEL, 100, 100)


def test_a_mask_is_the_pinhole_projection_of_the_nearest_surfaces():
    wall = panel(Material("wall", 0.5), (-4, 0, 10), (6, 0, 0), (0, 3, 0))
    car = box(Material("car", 0.5), (0, 0, 6), (2, 1.5, 2))
    expected = np.full((100, 100), NAMES.index("sky"))
    expected[40:55, 30:60] = NAMES.index("wall")
    expected[45:60, 40:60] = NAMES.index("car")
    np.testing.assert_array_equal(trace_mask(LEVEL, [Geometry([car]), Geometry([wall])], 100, 100), expected)


def test_a_texture_lies_upright_where_its_mask_is():
    face = Material("traffic sign", (0, 0, 1), Finish(glow=1), (4, 4), 50, grime=0)
    face.rectangle(0, 2, 2, 2, (1, 0, 0), Finish(glow=1))
    sign = panel(face, (-2, -1, 5), (4, 0, 0), (0, 4, 0))
    picture = in_the_dark([sign], Light((0, 0, 0), np.zeros(3)))
    np.testing.assert_array_equal(picture.sum(2) > 0.1, trace_mask(LEVEL, [Geometry([sign])], 100, 100) == 7)
    np.testing.assert_allclose([picture[40, 40], picture[40, 60], picture[60, 40]], np.eye(3)[[0, 2, 2]], atol=0.03)


def test_a_lamp_follows_the_inverse_square_and_cosine_laws_and_casts_shadows():
    wall = panel(Material("wall", 0.5, grime=0), (-20, -20, 20), (40, 0, 0), (0, 40, 0))
    screen = box(Material("wall", 0), (-11, -4, 15), (1, 10, 0.1))
    row = in_the_dark([wall, screen], Light((-10, 0.8, 10), np.full(3, 100.0), (0, 0, 1), math.pi))[50, :, 0]
    for column in (35, 50, 70):
        distance = math.hypot(0.4 * (column - 49.5) + 10, 10)
        assert row[column] == pytest.approx(0.5**2.2 * 100 / distance**2 * 10 / distance, rel=0.1)
    assert row[19] < 0.5 * row[30]  # as far from the lamp, but behind the screen


def test_a_fence_is_filled_in_the_mask_alone():
    section = moved(fence(Draws([0], False)), (0, 0.5, 3), math.pi / 2)
    solid, filler = (Geometry([part for part in section if part.mask_only == kind]) for kind in (False, True))
    seen, labelled = (trace_mask(LEVEL, layers, 100, 100)[47:55, 27:73] == 4 for layers in ([solid], [solid, filler]))
    assert labelled.all() and 0 < seen.mean() < 0.9


@given(
    st.floats(-0.012, 0.012).filter(lambda k: k == 0 or abs(k) > 1e-5), st.floats(-20, 150), st.sampled_from([-1, 1])
)
def test_a_bent_road_keeps_its_width_and_things_face_along_it(curvature, z, side):
    road = Road(Scene(Draws([0], False), LEVEL), curvature=curvature).roadside(side, 4 * side)
    assert math.dist(road.point(-4, 0, z), road.point(3, 0, z)) == pytest.approx(7)
    across, _, ahead = road.point(-4, 0, z + 0.01) - road.point(-4, 0, z - 0.01)
    assert (math.atan2(across, ahead), math.hypot(across, ahead)) == pytest.approx((road.bearing(z), 0.02), abs=1e-5)


@pytest.mark.slow
def test_a_few_scenes_hold_every_class():
    assert list(CLASSES.names) == NAMES
    missing, seeds = set(range(20)) - {NAMES.index("sky")}, list(range(40))
    while missing and seeds:
        parts = build_scene(Draws([0, seeds.pop()], False), 0.5625).parts
        missing -= {part.material.label for part in parts if isinstance(part, Mesh)}
    assert not missing


@pytest.mark.parametrize("street", range(3))
@pytest.mark.slow
def test_day_and_night_show_the_same_street(street):
    (day, day_mask), (night, night_mask) = (render_frame((0, street), dark, 128, 72) for dark in (False, True))
    np.testing.assert_array_equal(day_mask, night_mask)
    assert 0 < night.mean() < day.mean()


@pytest.mark.slow
def test_a_stopped_set_ends_as_an_unbroken_one(cli, tmp_path):
    flags = ("--size", "96x64", "--seed", 5)
    whole = contents(nightseg.render(tmp_path / "whole", 3, size=(96, 64), seed=5))
    assert cli("render", "--out", tmp_path / "stopped", "--frames", 2, *flags).status == 0
    (tmp_path / "stopped/masks/rendered-1.png").unlink()
    written = (tmp_path / "stopped/images/rendered-0.jpg").stat().st_mtime_ns
    assert cli("render", "--out", tmp_path / "stopped", "--frames", 3, *flags).status == 0
    assert contents(tmp_path / "stopped") == whole
    assert (tmp_path / "stopped/images/rendered-0.jpg").stat().st_mtime_ns == written
    assert len(set(whole.values())) == 8
    assert "plain layout, 3 pictures, 20 classes" in cli("check", tmp_path / "whole").out

    outcome = cli("render", "--out", tmp_path / "whole", "--time", "day", *flags)
    assert (outcome.status, "--time night --seed 5 --size 96x64" in outcome.err) == (1, True)
    assert contents(tmp_path / "whole") == whole


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--time nite", 2, "Did you mean 'night'"),
        ("--size 4000x3000", 2, "1920x1080"),
        ("--size full", 2, "WxH"),
        ("--frames 0", 2, "--frames"),
        ("", 1, "not an empty folder"),
    ],
)
def test_a_wrong_request_changes_nothing(flags, status, message, cli, tmp_path):
    write(tmp_path / "images/rendered-0.jpg", "mine")
    outcome = cli("render", "--out", tmp_path, *flags.split())
    assert (outcome.status, message in outcome.err, list(contents(tmp_path).values())) == (status, True, [b"mine"])


def test_the_sample_has_no_faults(cli):
    assert cli("check", ROOT / "sample/night").out.endswith("No faults.\n")


def test_the_rehearsal_frames_show_every_class():
    masks = [opened(path) for path in (ROOT / "src/nightseg/training/rehearsal/masks").glob("*.png")]
    areas = np.array([np.bincount(mask.ravel(), minlength=256)[:20] for mask in masks])
    assert ((areas > 200).sum(0) >= 2).all()
