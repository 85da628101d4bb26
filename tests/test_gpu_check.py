"""The first use of CIConv's GPU kernels, with the CPU's kernel standing in for them."""

import pytest
import torch
from dense import dense_ciconv
from torch.testing import assert_close

from nightseg import CIConv2d
from nightseg.physics.kernels import cpu, gpu_check

RGB = torch.rand(1, 3, 16, 20, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def kernels(monkeypatch):
    """Takes what the kernels do to the right output and slope. Returns the shapes that they get."""
    monkeypatch.setattr("nightseg.physics.ciconv._on_gpu", lambda _: True)
    monkeypatch.setattr(gpu_check, "_matched", set())
    monkeypatch.setattr(gpu_check, "_failed", set())

    def install(behaviour):
        def launch(rgb, invariant, scale, k, padding, with_slope):
            shapes.append(rgb.shape)
            return behaviour(*cpu.fused_ciconv(rgb, invariant, scale, k, padding == "zeros", with_slope))

        shapes = []
        monkeypatch.setattr(gpu_check, "_launch", launch)
        return shapes

    return install


def assert_right(name="W", padding="replicate"):
    layer, scale = CIConv2d(name, padding=padding), torch.zeros(1, dtype=torch.float64, requires_grad=True)
    output, expected = layer(RGB), dense_ciconv(RGB.double(), name, scale, 3, padding)
    for result in (output, expected):
        (result * RGB[:, :1]).sum().backward()
    assert_close(output.double(), expected, atol=2e-3, rtol=0)
    assert layer.scale.grad.item() == pytest.approx(scale.grad.item(), rel=1e-2, abs=1e-2)


@pytest.mark.parametrize("padding", ["replicate", "zeros"])
@pytest.mark.parametrize("name", "EWCNH")
def test_kernels_that_match_are_compared_once_and_then_used(name, padding, kernels, caplog):
    shapes = kernels(lambda output, slope: (output, slope))
    assert_right(name, padding)
    assert_right(name, padding)
    assert [shape == RGB.shape for shape in shapes] == [False, True, True]
    assert not caplog.messages


def no_compiler(output, slope):
    raise RuntimeError("Failed to find C compiler\nand a page of details")


def fails_at_another_size(output, slope):
    return no_compiler(output, slope) if output.shape[2:] == RGB.shape[2:] else (output, slope)


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (lambda output, slope: (output.roll(1, 3), slope), "output differs"),
        (lambda output, slope: (output * torch.nan, slope), "output differs"),
        (lambda output, slope: (output, slope * 1.2), "gradient differs"),
        (no_compiler, "(Failed to find C compiler)"),
        (fails_at_another_size, "(Failed to find C compiler)"),
    ],
)
def test_kernels_that_fail_give_way_to_pytorch_with_one_warning(behaviour, cause, kernels, caplog):
    kernels(behaviour)
    assert_right()
    assert_right("N")
    (message,) = caplog.messages
    assert cause in message


def test_the_comparison_works_in_inference_and_draws_no_random_numbers(kernels, caplog):
    shapes, state = kernels(lambda output, slope: (output, slope)), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        CIConv2d()(RGB)
    assert (len(shapes), caplog.messages) == (2, [])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_full_gpu_is_no_fault_of_the_kernels(kernels):
    def full(output, slope):
        raise torch.OutOfMemoryError

    kernels(full)
    with pytest.raises(torch.OutOfMemoryError):
        CIConv2d()(RGB)
    assert not gpu_check._failed
