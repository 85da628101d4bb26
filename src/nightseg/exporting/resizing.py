"""The resizing on both sides of an exported network: from `pictures` to `rgb`, and from `logits` to `mask`.

Pictures shrink as in `resize_frame`. ONNX's antialiased Resize is avoided: other runtimes ignore or refuse it.
"""

import math

import numpy as np
import onnx

from nightseg.card import SHORTEST_SIDE, Card, longest_side
from nightseg.data.pictures import resize_frame

# Just over a half, so that an exact tie rounds up in every runtime.
_ROUNDING = 0.501
_TO_RGB = f"""
    rounding = Constant<value=float {{{_ROUNDING}}}>()
    nudged = Add(small, rounding)
    whole_levels = Floor(nudged)
    white = Constant<value=float {{255}}>()
    rgb = Div(whole_levels, white)"""
_FROM_LARGE = """
    mask = ArgMax<axis=1, keepdims=0>(large)
    probabilities = Softmax<axis=1>(logits)
    one = Constant<value=int64[1] {1}>()
    confidence = ReduceMax<keepdims=0>(probabilities, one)"""


def as_graphs_resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`resize_frame` in floating point. On bytes it uses fixed point, which may differ by a level."""
    return np.floor(resize_frame(pixels.astype(np.float32), size) + _ROUNDING).astype(np.uint8)


def for_any_size(card: Card) -> tuple[onnx.GraphProto, onnx.GraphProto]:
    """The graphs before and after the network. They compute `Card.working_size`, which PyTorch cannot export."""
    height, width = card.size
    # No constant is divided by a size here, since OpenVINO swaps the two.
    fitted = f"""
        sides = Cast<to=11>(full)
        pixels = ReduceProd(sides)
        mean_side = Sqrt(pixels)
        shape = Div(sides, mean_side)
        wanted_side = Constant<value=double {{{math.sqrt(height * width)}}}>()
        exact = Mul(shape, wanted_side)
        one_half = Constant<value=double {{0.5}}>()
        raised = Add(exact, one_half)
        rounded = Cast<to=7>(raised)
        shortest = Constant<value_int={SHORTEST_SIDE}>()
        longest = Constant<value_int={longest_side(card.size)}>()
        working = Clip(rounded, shortest, longest)"""
    before = f"""before (uint8[N, H, W, 3] pictures) => (float[N, 3, h, w] rgb) {{
        full = Shape<start=1, end=3>(pictures)
        {f"working = Constant<value_ints=[{height}, {width}]>()" if card.stretch else fitted}
        shrunk = Min(working, full)
        zero = Constant<value_int=0>()
        one = Constant<value_int=1>()
        first = Constant<value_ints=[0]>()
        second = Constant<value_ints=[1]>()
        last = Constant<value_ints=[-1]>()
        end = Constant<value_ints=[{2**31}]>()
        levels = Cast<to=1>(pictures)
        {_area_means("levels", "rows", 1)}
        {_area_means("rows", "cells", 2)}
        planes = Transpose<perm=[0, 3, 1, 2]>(cells)
        leading = Shape<end=2>(planes)
        small_shape = Concat<axis=0>(leading, working)
        small = Resize<mode="linear">(planes, , , small_shape)
        {_TO_RGB} }}"""
    after = f"""after () => (int64[N, H, W] mask, float[N, h, w] confidence, float[N, C, h, w] logits) {{
        full = Shape<start=1, end=3>(pictures)
        outer = Shape<end=2>(logits)
        large_shape = Concat<axis=0>(outer, full)
        large = Resize<mode="linear">(logits, , , large_shape)
        {_FROM_LARGE} }}"""
    return onnx.parser.parse_graph(before), onnx.parser.parse_graph(after)


def _area_means(source: str, result: str, axis: int) -> str:
    """Shrink one axis of an N×H×W×3 tensor: the differences of its running sum, taken at the new pixels' edges."""
    return f"""
        @_axis = Constant<value_int={axis}>()
        @_axes = Constant<value_ints=[{axis}]>()
        @_side = Constant<value_int={axis - 1}>()
        @_old = Gather(full, @_side)
        @_new = Gather(shrunk, @_side)
        @_edge_count = Add(@_new, one)
        @_edges = Range(zero, @_edge_count, one)
        @_scaled_edges = Mul(@_edges, @_old)
        @_unclipped = Div(@_scaled_edges, @_new)
        @_highest = Sub(@_old, one)
        @_pixel = Min(@_unclipped, @_highest)
        @_scaled_pixel = Mul(@_pixel, @_new)
        @_scaled_part = Sub(@_scaled_edges, @_scaled_pixel)
        @_float_part = Cast<to=1>(@_scaled_part)
        @_float_old = Cast<to=1>(@_old)
        @_float_new = Cast<to=1>(@_new)
        @_flat_part = Div(@_float_part, @_float_new)
        @_later_axes = Constant<value_ints={list(range(1, 4 - axis))}>()
        @_part = Unsqueeze(@_flat_part, @_later_axes)
        @_running = CumSum<exclusive=1>({source}, @_axis)
        @_before = Gather<axis={axis}>(@_running, @_pixel)
        @_at = Gather<axis={axis}>({source}, @_pixel)
        @_within = Mul(@_at, @_part)
        @_before_end = Slice(@_before, second, end, @_axes)
        @_before_start = Slice(@_before, first, last, @_axes)
        @_within_end = Slice(@_within, second, end, @_axes)
        @_within_start = Slice(@_within, first, last, @_axes)
        @_whole = Sub(@_before_end, @_before_start)
        @_ends = Sub(@_within_end, @_within_start)
        @_sum = Add(@_whole, @_ends)
        @_weight = Div(@_float_new, @_float_old)
        @ = Mul(@_sum, @_weight)""".replace("@", result)


def for_one_size(
    frame: tuple[int, int], inner: tuple[int, int], logits: tuple[int, ...]
) -> tuple[onnx.GraphProto, onnx.GraphProto]:
    """The same with constant shapes and plain operators. `frame` and `inner` are H, W, and `logits` is C, h, w."""
    (height, width), (rows, columns), (classes, *coarse) = frame, inner, logits
    matrices = {}
    if rows < height and columns <= width:
        matrices = {"across": _area_matrix(width, columns), "down": _area_matrix(height, rows)}
        resized = f"""
            row_blocks_shape = Constant<value=int64[2] {{-1, {len(matrices["across"])}}}>()
            row_blocks = Reshape(planes, row_blocks_shape)
            narrow_blocks = MatMul(row_blocks, across)
            narrow_shape = Constant<value=int64[4] {{1, 3, {height}, {columns}}}>()
            narrow = Reshape(narrow_blocks, narrow_shape)
            turned = Transpose<perm=[0, 1, 3, 2]>(narrow)
            column_blocks_shape = Constant<value=int64[2] {{-1, {len(matrices["down"])}}}>()
            column_blocks = Reshape(turned, column_blocks_shape)
            short_blocks = MatMul(column_blocks, down)
            short_shape = Constant<value=int64[4] {{1, 3, {columns}, {rows}}}>()
            short = Reshape(short_blocks, short_shape)
            small = Transpose<perm=[0, 1, 3, 2]>(short)"""
    else:
        resized = f"""
            small_shape = Constant<value=int64[4] {{1, 3, {rows}, {columns}}}>()
            small = Resize<mode="linear", coordinate_transformation_mode="half_pixel">(planes, , , small_shape)"""
    before = onnx.parser.parse_graph(f"""
        before (uint8[1, {height}, {width}, 3] pictures) => (float[1, 3, {rows}, {columns}] rgb) {{
            levels = Cast<to=1>(pictures)
            planes = Transpose<perm=[0, 3, 1, 2]>(levels)
            {resized}
            {_TO_RGB} }}""")
    before.initializer.extend(onnx.numpy_helper.from_array(matrix, name) for name, matrix in matrices.items())
    sides = ", ".join(map(str, coarse))
    after = onnx.parser.parse_graph(f"""
        after () => (int64[1, {height}, {width}] mask, float[1, {sides}] confidence,
                     float[1, {classes}, {sides}] logits) {{
            large_shape = Constant<value=int64[4] {{1, {classes}, {height}, {width}}}>()
            large = Resize<mode="linear", coordinate_transformation_mode="half_pixel">(logits, , , large_shape)
            {_FROM_LARGE} }}""")
    return before, after


def _area_matrix(old: int, new: int) -> np.ndarray:
    """The weights of the shortest run of old pixels that gives a whole number of new ones. All runs share them."""
    runs = math.gcd(old, new)
    return np.ascontiguousarray(resize_frame(np.eye(old // runs, dtype=np.float32), (new // runs, old // runs)).T)
