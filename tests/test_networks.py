"""Contracts that every variant keeps, and the published sizes."""

import copy

import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from nightseg import NightsegError
from nightseg.card import Card, ExtraEncoder, Spec
from nightseg.data.classes import Classes
from nightseg.model.build import ENCODERS, HEADS, build
from nightseg.model.store import read_model, write_model
from nightseg.nn.dlinv import intrinsic_encoder
from nightseg.nn.folding import fold_
from nightseg.nn.network import Discriminator
from nightseg.nn.norms import InstanceNorm, batch_norms
from nightseg.nn.representations import REPRESENTATIONS

TOY = Spec(encoder="toy-norm")
RESNET = Spec(encoder="resnet10t", pretrained=False)
VIT = Spec(encoder="test_vit", pretrained=False)
VARIANTS = {
    **{f"input {name}": replace(TOY, input=name) for name in REPRESENTATIONS},
    **{f"encoder {name}": Spec(encoder=name, head="dense" if "dense" in name else "light") for name in ENCODERS},
    **{f"head {name}": replace(RESNET, head=name) for name in HEADS},
    **{f"norm {name}": replace(RESNET, norm=name) for name in ("instance", "instance-early")},
    **{f"standardise {name}": replace(TOY, standardise=name) for name in ("image", "none")},
    **{f"features {how}": replace(TOY, beside=(ExtraEncoder("n-lambda"),), fusion=how) for how in ("concat", "sum")},
    **{f"experts {how}": Spec(experts=(TOY, replace(RESNET, input="W")), fusion=how) for how in ("average", "cmode")},
    "stacked": replace(TOY, input=("rgb", "W", "comp")),
    "mobilenet": Spec(encoder="mobilenetv3_large_100", pretrained=False),
    "transformer": replace(VIT, input="W"),
    "adapters": replace(VIT, frozen=True, adapters=2),
}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("name", VARIANTS)
def test_contract(name, tmp_path):
    torch.manual_seed(0)
    network, rgb = build(VARIANTS[name], 3), torch.rand(2, 3, 67, 93)
    rgb[1] = 0
    assert network(rgb).shape == ((2, 3, 1, 1) if network.classifies else (2, 3, 67, 93))
    sum(logits.square().mean() for logits in network.train().logits(rgb)).backward()
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in trained)
    torch.optim.Adam(trained, 1e-3).step()

    classes = Classes.named(["a", "b", "c"])
    write_model(tmp_path / "model", network, Card(VARIANTS[name], classes.names, classes.colours, (64, 64)))
    with torch.no_grad():
        expected = network.eval()(rgb)
        assert expected.isfinite().all()
        assert torch.equal(read_model(tmp_path / "model")[0](rgb), expected)
        assert_close(
            fold_(copy.deepcopy(network))(rgb)[0], expected[0], atol=1e-3 * float(expected.abs().max()), rtol=0
        )


@pytest.mark.parametrize(
    ("spec", "classes", "expected"),
    [
        (Spec(encoder="fc-densenet56", head="dense"), 11, 1_376_795),
        (Spec(encoder="fc-densenet67", head="dense"), 11, 3_463_243),
        (Spec(encoder="fc-densenet103", head="dense"), 11, 9_322_091),
        (Spec(encoder="fc-densenet103", head="dense"), 19, 9_324_147),
        # The reference also carries an unused ImageNet layer of 2,049,000.
        (Spec(encoder="resnet101", head="refinenet"), 20, 120_099_132 - 2_049_000),
        (Spec("W", encoder="resnet101", head="refinenet"), 20, 120_092_861 - 2_049_000),
        (Spec(encoder="resnet101", head="aspp-multi"), 19, 44_601_560),
        (Spec(encoder="toy", head="classifier-flat"), 10, 9_898),
        (Spec(encoder="toy-residual", head="classifier-flat"), 10, 33_034),
        (Spec(encoder="toy-norm", head="classifier-flat"), 10, 9_994),
        (Spec(encoder="toy", head="classifier"), 10, 7_338),
        (Spec(encoder="toy-wide", head="classifier"), 10, 47_018),
    ],
)
def test_parameter_counts(spec, classes, expected):
    with torch.device("meta"):
        assert count(build(spec, classes, fetch=False)) == expected


def test_parameter_counts_of_the_small_parts():
    assert [count(part) for part in (Discriminator(19), intrinsic_encoder(3), intrinsic_encoder(1))] == [
        2_781_121,
        2_563,
        2_529,
    ]


def test_deeplab_has_output_stride_8_on_two_levels():
    levels = build(replace(RESNET, head="aspp-multi"), 5).logits(torch.rand(1, 3, 96, 160))
    assert [tuple(logits.shape) for logits in levels] == [(1, 5, 12, 20)] * 2


def test_instance_norm_keeps_the_activation_that_timm_fuses_into_batch_norm():
    network = build(Spec(encoder="efficientnet_b0", pretrained=False, norm="instance"), 2)
    norms = [module for module in network.encoder.modules() if isinstance(module, InstanceNorm)]
    assert (len(norms), sum(isinstance(norm.act, torch.nn.SiLU) for norm in norms)) == (48, 32)
    assert not batch_norms(network)
    x = torch.randn(2, 32, 5, 7)
    assert_close(norms[0](x), torch.nn.functional.silu(torch.nn.functional.instance_norm(x)))


def test_early_instance_norm_leaves_the_later_stages():
    names = [name for name, _ in batch_norms(build(replace(RESNET, norm="instance-early"), 2))]
    assert not any("layer1" in name for name in names)
    assert any("layer4" in name for name in names)


@torch.no_grad()
def test_an_average_is_the_mean_probability_and_gates_are_per_class():
    rgb = torch.rand(1, 3, 64, 80)
    average = build(VARIANTS["experts average"], 4).eval()
    assert_close(average(rgb).exp(), sum(expert(rgb).softmax(1) for expert in average.experts) / 2)
    gated = build(VARIANTS["experts cmode"], 2).train()
    assert not any(module.training for module in gated.experts.modules())
    gated.eval().gates[-1].bias.copy_(torch.tensor([99.0, 0, 0, 99]))
    assert_close(gated(rgb), torch.stack([gated.experts[0](rgb)[:, 0], gated.experts[1](rgb)[:, 1]], 1))


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"])
@torch.no_grad()
def test_transformer_features_are_timms_own(name):
    encoder = build(Spec(encoder=name, pretrained=False, stride=14), 2).encoder.encoder.eval()
    encoder.body.blocks, encoder._taps = encoder.body.blocks[:1], [0]
    planes = torch.randn(1, 3, 518, 518)
    expected = encoder.body.forward_features(planes)[:, encoder.body.num_prefix_tokens :]
    assert_close(encoder(planes)[0].flatten(2).transpose(1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (replace(TOY, beside=(ExtraEncoder("W", "toy-wide"),), fusion="sum"), "cannot be summed"),
        (replace(RESNET, beside=(ExtraEncoder("W", "toy"),)), "different strides"),
        (replace(VIT, norm="instance"), "no batch norm"),
        (replace(VIT, head="refinenet"), "four stages"),
        (replace(TOY, head="dense"), "strides double"),
        (replace(RESNET, adapters=4), "vision transformer"),
        (replace(TOY, input="n-lamda"), "Did you mean 'n-lambda'"),
        (Spec(encoder="resnet_18"), "Did you mean 'resnet18'"),
        (Spec(experts=(TOY,), fusion="average"), "two experts"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(spec, reason):
    with pytest.raises(NightsegError, match=reason):
        build(spec, 3)


def test_folding_moves_layer_scales_into_the_linear_layers():
    network, rgb = build(Spec(encoder="test_vit2", pretrained=False), 3).eval(), torch.rand(1, 3, 64, 64)
    scales = [weight for name, weight in network.named_parameters() if name.endswith("gamma")]
    for weight in scales:
        weight.data.normal_()
    folded = fold_(copy.deepcopy(network))
    assert scales
    assert not any(name.endswith("gamma") for name, _ in folded.named_parameters())
    torch.testing.assert_close(folded(rgb), network(rgb), atol=1e-4, rtol=0)
