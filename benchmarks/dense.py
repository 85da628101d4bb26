"""CIConv as its definition states it, with dense 2-D convolutions: the baseline for speed, and the tests' oracle.

It shares no code with the package.
"""

import math

import torch
import torch.nn.functional as F

EPS = 1e-5


def dense_ciconv(rgb, invariant, scale, k=3, padding="zeros"):
    matrix = rgb.new_tensor([[0.06, 0.63, 0.27], [0.30, 0.04, -0.35], [0.34, -0.60, 0.17]])
    planes = (matrix @ rgb.flatten(2)).view(rgb.shape)
    sigma = 2**scale
    reach = math.ceil(k * sigma.item() + 0.5)
    offsets = torch.arange(-reach, reach + 1, dtype=rgb.dtype, device=rgb.device)
    i, j = torch.meshgrid(offsets, offsets, indexing="ij")
    bell = torch.exp(-(i**2 + j**2) / (2 * sigma**2))
    kernels = torch.stack([kernel / kernel.abs().sum() for kernel in (bell, -i * bell, -j * bell)])[:, None]
    if padding == "replicate":
        planes, reach = F.pad(planes, [reach] * 4, mode="replicate"), 0
    (A, *a), (B, *b), (C, *c) = (F.conv2d(plane, kernels, padding=reach).split(1, 1) for plane in planes.split(1, 1))
    terms = {
        "E": lambda a, b, c: a**2 + b**2 + c**2,
        "W": lambda a, b, c: (a**2 + b**2 + c**2) / (A + EPS) ** 2,
        "C": lambda a, b, c: ((b * A - B * a) ** 2 + (c * A - C * a) ** 2) / (A**2 + EPS) ** 2,
        "N": lambda a, b, c: (
            ((b * A - B * a) / (A**2 + EPS)) ** 2
            + ((c * A**2 - C * a * A - 2 * b * B * A + 2 * B**2 * a) / (A**3 + EPS)) ** 2
        ),
        "H": lambda a, b, c: ((C * b - B * c) / (B**2 + C**2 + EPS)) ** 2,
    }
    return F.instance_norm(torch.log(sum(map(terms[invariant], a, b, c)) + EPS))
