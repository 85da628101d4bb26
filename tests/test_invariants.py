import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nightseg.nn.representations import representation
from nightseg.physics import invariants

Y, X = torch.meshgrid(
    torch.linspace(0, 1, 96, dtype=torch.float64), torch.linspace(0, 1, 128, dtype=torch.float64), indexing="ij"
)
SHADING = 0.6 + 0.35 * torch.sin(4 * X + 3 * Y)
HIGHLIGHT = 0.25 * torch.exp(-((X - 0.5) ** 2 + (Y - 0.5) ** 2) / 0.1)
THESIS = torch.tensor(
    [[0.0024, 0.0252, 0.0108], [0.0119, 0.0017, -0.0140], [0.0137, -0.0240, 0.0066]], dtype=torch.float64
)


def surface():
    paints = torch.rand(1, 3, 6, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 0.5 + 0.15
    return F.interpolate(paints, (96, 128), mode="bilinear")


def in_spectrum(rgb, change):
    """Change E, Eλ and Eλλ, where the Kubelka-Munk invariants' assumptions are stated."""
    planes = torch.stack(change(*torch.einsum("ij,njhw->inhw", THESIS, rgb)))
    return torch.einsum("ij,jnhw->nihw", THESIS.inverse(), planes)


def relit(rgb, effect, spectral):
    if effect == "geometry":
        return rgb * SHADING
    if effect == "highlights":
        return in_spectrum(rgb, lambda e, b, c: (e + HIGHLIGHT / 25, b, c)) if spectral else rgb + HIGHLIGHT
    if spectral:  # the product rule, for a light whose spectrum has slope 0.3
        return in_spectrum(rgb, lambda e, b, c: (e, b + 0.3 * e, c + 0.6 * b))
    return rgb * rgb.new_tensor([1.0, 0.7, 0.4])[:, None, None]


# The thesis's Table 1.
CLAIMS = {
    "rgb": (),
    "normalised-rgb": ("geometry",),
    "dichromatic": ("geometry", "highlights"),
    "comp": ("geometry", "colour"),
    "hue-ratio": ("geometry", "highlights"),
    "c-lambda": ("geometry",),
    "n-lambda": ("geometry", "colour"),
}


@pytest.mark.parametrize("effect", ["geometry", "highlights", "colour"])
@pytest.mark.parametrize("name", CLAIMS)
def test_each_invariance_holds_exactly_where_it_is_claimed(name, effect):
    planes = representation(name).planes
    before, after = planes(surface()), planes(relit(surface(), effect, name in ("hue-ratio", "c-lambda", "n-lambda")))
    change = (after - before).abs().mean() / before.std()
    assert change < 0.02 if effect in CLAIMS[name] else change > 0.1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_of_one_colour(dtype):
    rgb = torch.tensor([0.6, 0.3, 0.1], dtype=dtype).view(1, 3, 1, 1)
    assert invariants.normalised_rgb(rgb).flatten().tolist() == pytest.approx([0.6, 0.3, 0.1], abs=1e-5)
    assert invariants.dichromatic(rgb).flatten().tolist() == pytest.approx(
        [1.5 * part / 0.38 for part in (0.09, 0.04, 0.25)], abs=1e-5
    )
    assert invariants.comprehensive(rgb).flatten().tolist() == pytest.approx([0.5] * 3, abs=1e-5)
    energy, slope, curve = 0.01008, 0.00625, 0.00168
    assert invariants.hue_ratio(rgb).item() == pytest.approx(1 / (1 + math.exp(-slope / curve)), abs=1e-5)
    assert invariants.c_lambda(rgb).item() == pytest.approx(1 / (1 + math.exp(-2 * slope / energy)), abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_n_lambda_of_a_ramp_in_c_lambda(dtype):
    ramp = in_spectrum(surface(), lambda e, b, c: (e * 0 + 0.02, 0.02 * 0.004 * 127 * X[None], c * 0))
    assert invariants.n_lambda(ramp.to(dtype))[0, 0, 48, 64].item() == pytest.approx(11 * 0.004 / 1.04, rel=1e-3)


@pytest.mark.parametrize("name", list(CLAIMS)[1:])
def test_gradients_are_right_and_finite_on_black(name):
    planes = representation(name).planes
    assert torch.autograd.gradcheck(planes, surface()[..., ::24, ::24].clone().requires_grad_(), atol=1e-4)
    black = torch.zeros(1, 3, 9, 9, requires_grad=True)
    assert torch.autograd.grad(planes(black).sum(), black)[0].isfinite().all()


@pytest.mark.parametrize("name", list(CLAIMS)[1:])
@given(seed=st.integers(0, 999), height=st.integers(1, 150), width=st.integers(1, 150))
def test_float32_agrees_with_float64_and_stays_in_range(name, seed, height, width):
    rgb = torch.randint(256, (2, 3, height, width), generator=torch.Generator().manual_seed(seed)) / 255
    single, double = (representation(name).planes(one) for one in (rgb, rgb.double()))
    assert (single - double).abs().mean() < 1e-4
    assert 0 <= single.min() <= single.max() <= 1.1


@pytest.mark.parametrize("name", list(CLAIMS)[2:])
def test_the_kernels_agree_with_pytorch_on_a_large_strided_batch_with_black_in_it(name):
    rgb = F.interpolate(surface(), (333, 201), mode="bilinear").transpose(2, 3).repeat(3, 1, 1, 1)
    rgb[1, :, :50], rgb[2] = 0, 0
    planes = representation(name).planes
    assert (planes(rgb.float()) - planes(rgb)).abs().quantile(0.999) < 1e-3


@pytest.mark.parametrize("function", [invariants.dichromatic, invariants.c_lambda, invariants.n_lambda])
def test_one_plane_never_reaches_a_kernel(function):
    with pytest.raises(ValueError, match="expected 3"):
        function(torch.rand(1, 1, 8, 8))


@pytest.mark.parametrize("name", ["W", "W-floor"])
@given(gain=st.floats(0.05, 1))
def test_w_ignores_gain(name, gain):
    rgb = (surface() + 0.01 * torch.sin(1e5 * X * Y)).float()
    assert (representation(name)(rgb * gain) - representation(name)(rgb)).square().mean().sqrt() < 0.01


@given(level=st.floats(0.002, 0.05))
def test_noise_level_finds_added_noise(level):
    noisy = surface() + level * torch.randn(96, 128, generator=torch.Generator().manual_seed(0))
    assert invariants.noise_level(noisy).item() == pytest.approx(level, rel=0.15)


def test_the_floor_keeps_dark_noise_below_real_edges():
    scene = torch.full((1, 3, 96, 128), 0.3)
    scene[..., :48], scene[..., 96:] = 0.006, 0.4
    noisy = (scene + 0.01 * torch.randn(scene.shape, generator=torch.Generator().manual_seed(0))).clamp_min(0)

    def edge_over_dark_noise(name):
        edges = representation(name)(noisy)
        return edges[..., 95:97].mean() - edges[..., :40].mean()

    assert edge_over_dark_noise("W") < 0 < 1 < edge_over_dark_noise("W-floor")
