from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nightseg.predict.logits import enlarged_argmax, merge_logits


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_a_class_may_win_only_between_two_coarse_pixels(axes):
    logits = np.array([[[10, 0]], [[0, 10]], [[6.5, 6.5]], [[4, 4]]], np.float32).transpose(axes).copy()
    size = (1, 10) if axes == (0, 1, 2) else (10, 1)
    assert enlarged_argmax(logits, size).ravel().tolist() == [0, 0, 0, 0, 2, 2, 1, 1, 1, 1]


@settings(max_examples=200)
@given(
    seed=st.integers(0, 9999),
    coarse=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    size=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    scale=st.sampled_from([0.1, 5, 50]),
)
def test_the_mask_is_the_plain_argmax_of_the_enlarged_logits(seed, coarse, size, scale):
    logits = scale * torch.randn(1, 20, *coarse, generator=torch.Generator().manual_seed(seed))
    enlarged = torch.nn.functional.interpolate(logits, size, mode="bilinear")[0].numpy()
    chosen = np.take_along_axis(enlarged, enlarged_argmax(logits[0].numpy(), size)[None], 0)[0]
    np.testing.assert_allclose(chosen, enlarged.max(0), rtol=0, atol=1e-5 * scale)


@given(seed=st.integers(0, 999), size=st.tuples(st.integers(1, 90), st.integers(1, 40)), band=st.integers(1, 3000))
def test_bands_join_up_whether_the_mask_is_larger_or_smaller(seed, size, band):
    logits = torch.randn(1, 5, 23, 9, generator=torch.Generator().manual_seed(seed))
    enlarged = torch.nn.functional.interpolate(logits, size, mode="bilinear")[0].numpy()
    with mock.patch("nightseg.predict.logits._VALUES_IN_MASK_BAND", band):
        mask = enlarged_argmax(logits[0].numpy(), size)
    np.testing.assert_allclose(np.take_along_axis(enlarged, mask[None], 0)[0], enlarged.max(0), rtol=0, atol=1e-5)


@given(seed=st.integers(0, 999), scale=st.sampled_from([1, 300]))
def test_merged_logits_sum_probabilities(seed, scale):
    logits = scale * torch.randn(6, 3, 4, generator=torch.Generator().manual_seed(seed))
    merged = torch.from_numpy(merge_logits(logits.numpy(), [[4], [], [0, 2, 3], [1]])).softmax(0)
    kept = logits[:5].double().softmax(0)
    expected = torch.stack([kept[4], 0 * kept[4], kept[0] + kept[2] + kept[3], kept[1]])
    np.testing.assert_allclose(merged, expected, atol=1e-4)
