import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from dense import dense_ciconv
from helpers import DEVICES, NIGHTSEG, ROOT, SAMPLE, needs_cuda
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nightseg import CIConv2d, NightsegError
from nightseg.physics import gaussian
from nightseg.physics.ciconv import ciconv, portable

# The reference implementation's outputs at (0, 0), (8, 10) and (5, 17), at scale 0 and then at scale −1.
REFERENCE = {
    "E": (1.3697, -0.6862, -0.0228, 1.0726, -1.5623, 0.1572),
    "W": (2.0341, -0.7813, -0.1912, 1.1942, -1.8193, -0.4119),
    "C": (0.6013, -0.5642, 0.4244, 0.3076, -1.7046, 0.1596),
    "N": (0.7019, -0.5014, 0.4074, 0.0834, -1.6178, 0.1722),
    "H": (-0.4539, -0.8214, 0.7157, 0.1224, -1.8598, 1.1208),
}
each_invariant = pytest.mark.parametrize("name", REFERENCE)
each_device = pytest.mark.parametrize("device", DEVICES)


def picture(*shape, seed=0):
    return torch.rand(shape or (2, 3, 21, 34), generator=torch.Generator().manual_seed(seed))


@each_device
@each_invariant
@pytest.mark.parametrize("fused", [True, False])
def test_gives_the_reference_values(name, fused, device):
    k, i, j = torch.meshgrid(torch.arange(3), torch.arange(16), torch.arange(20), indexing="ij")
    rgb = (((7 * i + 13 * j + 29 * k + 3 * i * j + 5 * k * j) % 64 + 1) / 64)[None].to(device).requires_grad_(not fused)
    found = [
        CIConv2d(name, scale=scale, padding="zeros").to(device)(rgb)[0, 0, [0, 8, 5], [0, 10, 17]] for scale in (0, -1)
    ]
    assert torch.cat(found).tolist() == pytest.approx(REFERENCE[name], abs=1.5e-4)


def test_taps_and_radii_are_the_published_ones():
    smooth, derive = gaussian.taps(torch.ones(1), 3, 6)
    assert smooth[6:].tolist() == pytest.approx([0.398943, 0.241971, 0.053991, 0.004432, 0.000134, 0, 0], abs=1e-6)
    assert derive[6:].tolist() == pytest.approx([0, -0.332575, -0.148415, -0.018274, -0.000736, 0, 0], abs=1e-6)
    assert [gaussian.radius(2**scale, 3) for scale in (-2.5, -1, 0, 1, 2.5)] == [2, 2, 4, 7, 18]


@each_device
@each_invariant
@given(
    height=st.integers(3, 40),
    width=st.integers(3, 80),
    scale=st.sampled_from([-2.0, -0.7, 0.0, 0.6, 1.3]),
    k=st.sampled_from([2, 3, 4.5]),
    padding=st.sampled_from(["zeros", "replicate"]),
)
def test_value_and_scale_gradient_match_the_dense_form_in_float64(name, device, height, width, scale, k, padding):
    rgb, upstream = picture(2, 3, height, width, seed=height), picture(2, 1, height, width, seed=width) - 0.5
    exact_scale = torch.tensor([scale], dtype=torch.float64, requires_grad=True)
    expected = dense_ciconv(rgb.double(), name, exact_scale, k, padding)
    expected.backward(upstream.double())
    layer = CIConv2d(name, k, scale, padding).to(device)
    output = layer(rgb.to(device))
    output.backward(upstream.to(device))
    assert_close(output.cpu().double(), expected, atol=2e-3 if name == "H" else 2e-4, rtol=0)
    with torch.no_grad():  # which has a kernel of its own for narrow filters
        assert_close(layer(rgb.to(device)).cpu().double(), expected, atol=2e-3 if name == "H" else 2e-4, rtol=0)
    assert layer.scale.grad.item() == pytest.approx(exact_scale.grad.item(), rel=1e-2, abs=2e-2)


@each_invariant
@pytest.mark.slow
def test_input_and_scale_gradients_pass_gradcheck(name):
    rgb = picture(1, 3, 5, 6).double().requires_grad_()
    scale = torch.tensor([0.1], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda rgb, scale: ciconv(rgb, name, scale), (rgb, scale), atol=1e-4)


@each_device
def test_threads_and_tiles_join_up_on_a_large_odd_batch(device):
    rgb = picture(3, 3, 201, 333)
    assert_close(
        ciconv(rgb.to(device)).cpu().double(), portable(rgb.double(), "W", 0.0, 3, "replicate"), atol=1e-4, rtol=0
    )


@each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(device, dtype):
    layer = CIConv2d("N").to(device)
    for wants_gradient in (False, True):
        rgb = (picture() * 0.03).to(device).requires_grad_(wants_gradient)
        with torch.autocast(device, dtype):
            mixed = layer(rgb)
        assert torch.equal(mixed, layer(rgb))


@each_device
@each_invariant
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_flat_and_black_pictures_give_finite_results_in_every_precision(name, dtype, device):
    rgb = torch.zeros(3, 3, 16, 20, dtype=dtype, device=device)
    rgb[1, :, :, 10:], rgb[2] = 0.7, 0.5
    for wants_gradient in (False, True):
        layer = CIConv2d(name).to(device, dtype)
        output = layer(rgb.requires_grad_(wants_gradient))
        output.backward(picture(3, 1, 16, 20).to(output) / 320)
        assert output.dtype == dtype
        assert output.isfinite().all()
        assert layer.scale.grad.isfinite().all()
        assert output[[0, 2]].abs().max() < 0.01  # no false edge round a flat frame
    assert rgb.grad.isfinite().all()


@each_device
def test_takes_any_memory_layout(device):
    layer, rgb = CIConv2d().to(device), picture(2, 4, 30, 40).to(device)
    for view in (
        rgb[:, :3, ::2, 3:],
        rgb[:, 1:].transpose(2, 3),
        rgb[:, :3].contiguous(memory_format=torch.channels_last),
    ):
        assert_close(layer(view), layer(view.contiguous()))


def test_state_is_the_references_and_forward_leaves_it_alone():
    layer = CIConv2d("W", 3, 4)
    output = layer(picture())
    assert {key: value.tolist() for key, value in layer.state_dict().items()} == {"scale": [4.0]}
    assert torch.equal(output, CIConv2d(scale=2.5)(picture()))
    output.backward(picture(2, 1, 21, 34))
    assert layer.scale.grad.abs() > 0


@each_device
@pytest.mark.parametrize(
    "spoil", [lambda x: x * 255, lambda x: x * 20, lambda x: x - 0.45, lambda x: (x - 0.45) / 0.225]
)
def test_refuses_input_in_the_wrong_range(spoil, device):
    with pytest.raises(NightsegError, match="mean-subtracted or scaled"):
        CIConv2d().to(device)(spoil(picture()).to(device))


def test_accepts_noise_that_strays_a_little():
    assert CIConv2d()(picture() * 1.1 - 0.05).std().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "rgb", [torch.rand(3, 8, 8), torch.rand(1, 1, 8, 8), torch.zeros(1, 3, 8, 8, dtype=torch.uint8)]
)
def test_refuses_other_shapes_and_types(rgb):
    with pytest.raises(NightsegError, match="N×3×H×W"):
        CIConv2d()(rgb)


@each_device
def test_nan_is_not_hidden(device):
    rgb = picture().to(device)
    assert CIConv2d(scale=float("nan")).to(device)(rgb).isnan().all()
    rgb[0, 0, 3, 3] = float("nan")
    assert ciconv(rgb).isnan().flatten(1).all(1).tolist() == [True, False]


@each_device
@pytest.mark.slow
def test_compiles_without_a_graph_break(device):
    layer, rgb = CIConv2d(scale=0.3).to(device), picture().to(device)
    compiled, upstream = torch.compile(layer, fullgraph=True, backend="aot_eager"), picture(2, 1, 21, 34).to(device)
    assert_close(compiled(rgb), layer(rgb), atol=1e-4, rtol=0)
    assert_close(
        *(torch.autograd.grad(one(rgb), layer.scale, upstream)[0] for one in (compiled, layer)), atol=1e-3, rtol=1e-3
    )


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_works_in_threads_and_in_forked_loader_workers():
    rgb = picture(1, 3, 200, 300)
    expected = ciconv(rgb)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(output, expected) for output in pool.map(ciconv, [rgb] * 9))
    loader = torch.utils.data.DataLoader([rgb], None, num_workers=1, collate_fn=ciconv, multiprocessing_context="fork")
    assert torch.equal(next(iter(loader)), expected)


@pytest.mark.slow
def test_only_the_run_that_compiles_says_so(tmp_path):
    command = [*NIGHTSEG, "invariant", "dichromatic", SAMPLE / "day/images/rendered-0.jpg", "--out", tmp_path / "out"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    runs = [subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in range(2)]
    assert [run.stderr.count("Compiling") for run in runs] == [1, 0]


@pytest.mark.slow
def test_triton_kernel_in_the_interpreter():
    pytest.importorskip("triton", minversion="3.8")  # 3.6's interpreter fails on a current NumPy
    script = """
import torch
from dense import dense_ciconv
from nightseg.physics.ciconv import portable
from nightseg.physics.kernels.gpu import fused_ciconv
from nightseg.physics.kernels.gpu_check import checked_ciconv
torch.manual_seed(0)
rgb, upstream = torch.rand(2, 3, 70, 9).transpose(2, 3), torch.randn(2, 1, 9, 70)
for name, padding in zip("EWCNH", ["zeros", "replicate"] * 3):
    scale = torch.tensor([-1.1], dtype=torch.float64, requires_grad=True)
    expected = dense_ciconv(rgb.double(), name, scale, 3, padding)
    expected.backward(upstream.double())
    output, slope = fused_ciconv(rgb, name, scale.detach().float(), 3, padding == "zeros", True)
    torch.testing.assert_close(output.double(), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close((slope * upstream).sum().double(), scale.grad[0], atol=1e-2, rtol=1e-3)
assert checked_ciconv(rgb, "H", scale.detach().float(), 3, "replicate", True, portable), "the first-use check fails"
"""
    paths = os.pathsep.join([str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("options", [True, False])
@pytest.mark.slow
def test_triton_kernels_compile_for_an_h100(options):
    """The interpreter accepts code that the compiler does not."""
    triton = pytest.importorskip("triton")
    from nightseg.physics.kernels import gpu

    constants = {"zeros": options, "with_slope": options, "term": gpu._TERMS["N"], "column_stride": 1}
    constants |= {} if options else {"height": 1, "width": 1}  # Triton makes a constant of any argument that is 1
    types = dict.fromkeys(("scale", "halfway", "rgb", "values", "slopes"), "*fp32") | {"sums": "*fp64", "k": "fp32"}
    for kernel in (gpu._across_tile, gpu._log_tile, gpu._standardise):
        signature = {name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, {k: v for k, v in constants.items() if k in signature})
        assert triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["cubin"]


@needs_cuda
def test_a_gpu_step_never_waits_and_still_notices_bad_input():
    layer, rgb = CIConv2d().cuda(), picture().cuda()
    layer(rgb).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(40):
            layer(rgb).square().sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(copy.deepcopy(layer)(rgb), layer(rgb))
    with pytest.raises(NightsegError, match="0–255"):
        for _ in range(40):
            layer(rgb * 255).sum().item()
