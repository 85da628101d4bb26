import pytest
import torch
from helpers import DEVICES, SAMPLE
from hypothesis import given
from hypothesis import strategies as st

from nightseg.data.layouts import open_dataset
from nightseg.physics import camera
from nightseg.physics.colour import black_body, to_linear, to_srgb
from nightseg.physics.night import Regions, relight, rephotograph, simulate_night
from nightseg.training.augment import Lighting, jitter
from nightseg.training.recipe import Augment


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@given(value=st.floats(0, 1))
def test_the_srgb_curve_inverts(value):
    assert to_srgb(to_linear(torch.tensor(value))).item() == pytest.approx(value, abs=1e-5)


def test_middle_grey_and_black_bodies():
    assert to_linear(torch.tensor(0.5)).item() == pytest.approx(0.21404, abs=1e-5)
    white, tungsten, sky = black_body(torch.tensor([6500.0, 2700.0, 12000.0])).tolist()
    assert white == pytest.approx([1, 1, 1], abs=1e-5)
    assert tungsten == sorted(tungsten, reverse=True)
    assert sky == sorted(sky)


def test_noise_has_shot_and_read_variance():
    signal = torch.tensor([0.0, 0.5]).view(2, 1, 1, 1).expand(2, 3, 200, 200)
    assert camera.sensor_noise(signal, 1000, 0.01).var((1, 2, 3)).tolist() == pytest.approx([1e-4, 6e-4], rel=0.03)


def test_exposure_blur_glare_and_compression():
    light = torch.rand(2, 3, 37, 53) * 90
    assert camera.auto_expose(light, torch.tensor(0.05)).mean().item() == pytest.approx(0.05, rel=0.02)
    lamp = torch.zeros(1, 3, 64, 64)
    lamp[..., 32, 32] = 50
    smeared = camera.motion_blur(lamp, torch.full((1, 1, 1, 1), 8.0))
    assert smeared.sum().item() == pytest.approx(150, rel=1e-3)
    assert smeared.max() <= 15
    assert camera.glare(lamp)[0, 0, 32, 44] > 0 == camera.glare(lamp / 100).max()
    errors = [
        (camera.compress(light / 90, torch.full((2, 1, 1, 1), step)) - light / 90).abs().mean() for step in (0.01, 10.0)
    ]
    assert errors[0] < 1e-3 < 0.02 < errors[1]


@given(height=st.integers(4, 70), width=st.integers(4, 70), level=st.sampled_from([0.0, 0.5, 1.0]))
def test_any_picture_becomes_a_valid_8_bit_picture(height, width, level):
    night = simulate_night(torch.full((2, 3, height, width), level))
    assert night.shape == (2, 3, height, width)
    assert 0 <= night.min() <= night.max() <= 1
    assert torch.allclose(night * 255, (night * 255).round(), atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("knows_classes", [True, False])
def test_the_sky_goes_dark_with_any_class_list(knows_classes, device):
    dataset = open_dataset(SAMPLE / "day")
    pixels, mask = (torch.from_numpy(part[::3, ::3].copy()).to(device) for part in dataset.load(1))
    rgb, labels = (pixels.permute(2, 0, 1) / 255).repeat(24, 1, 1, 1), mask.long().repeat(24, 1, 1)
    night = Lighting(Augment(night=1), dataset.classes.names if knows_classes else list("abcdefghijk"))(rgb, labels)
    sky, road = (night[:, :, mask == index].median() for index in (0, 3))
    assert sky < road < rgb[:, :, mask == 3].median()


def test_hue_jitter_turns_colours_and_leaves_grey():
    rgb = torch.tensor([[0.6, 0.4, 0.4], [0.5, 0.5, 0.5]]).view(2, 3, 1, 1)
    turned = jitter(rgb, Augment(brightness=0, contrast=0, saturation=0, hue=0.5))
    assert not torch.allclose(turned[0], rgb[0], atol=1e-3)
    assert torch.allclose(turned[1], rgb[1])
    assert torch.allclose(turned.std(1), rgb.std(1), atol=1e-6)


def test_a_traffic_light_shines_and_nothing_else_changes():
    rgb, housing = torch.full((1, 3, 64, 96), 0.3), torch.zeros(1, 1, 64, 96)
    housing[..., 20:32, 40:46] = 1
    lights = []
    for regions in (Regions(), Regions(signal=housing)):
        torch.manual_seed(0)
        lights.append(relight(rgb, regions))
    added = (lights[1] - lights[0]).amax(1)[0]
    assert added[20:32, 40:46].max() > 20 * lights[0].median()
    assert added[16:36, 36:50].sum() == pytest.approx(added.sum().item())


def test_veiling_glare_lifts_the_blacks_and_another_camera_keeps_the_scene():
    rgb = torch.zeros(32, 3, 48, 64)
    rgb[..., 32:] = 0.5
    clear, veiled = (rephotograph(rgb, share) for share in (0, 1))
    assert clear[..., :16].median() < 0.05 < 0.1 < veiled[..., :16].median() < veiled[..., 48:].median()
