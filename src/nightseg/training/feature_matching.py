"""Matching a student's deepest features to a teacher's, which are computed once for each whole frame."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from nightseg.card import working_size
from nightseg.data.dataset import Dataset, Size, evenly_spaced
from nightseg.data.pictures import resize_frame
from nightseg.nn.encoders import Encoder, resize
from nightseg.progress import track
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.training.batches import Crop
from nightseg.training.recipe import Recipe
from nightseg.training.tensor_cache import TensorCache

_FRAMES_FOR_STATISTICS = 16
_FITTED_CROPS, _RIDGE = 48, 0.01


class TeacherFeatures:
    """`files` has a list for each source, with a file for each frame. Its tensor `features` is h×w×C."""

    def __init__(self, files: Sequence[Sequence[Path]]) -> None:
        self._files = files
        some = [own[index] for own in files for index in evenly_spaced(len(own), _FRAMES_FOR_STATISTICS)]
        tokens = torch.cat([_read(path).flatten(0, 1) for path in some]).float()
        self._mean, self._std = tokens.mean(0), tokens.std(0) + 1e-3

    def under(self, crops: Sequence[Crop], size: Size) -> Tensor:
        """The standardised features that lie under each crop, N×h×w×C at `size`."""
        cut = [crop.of(_read(self._files[crop.source][crop.frame]).permute(2, 0, 1), size) for crop in crops]
        return (torch.stack(cut).movedim(1, -1) - self._mean) / self._std


def _read(path: Path) -> Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor("features")


def encode_datasets(teacher: TorchRuntime, datasets: Sequence[Dataset], size: Size, folder: Path) -> list[list[Path]]:
    """The files of the teacher's features for every frame, which it sees at the area of `size`."""
    cache = TensorCache(folder, teacher.network, teacher.card.spec, "features")

    @torch.inference_mode()
    def encode(picture: np.ndarray) -> dict[str, Tensor]:
        with teacher.autocast():
            deepest = teacher.network.encode(to_tensor(picture, teacher.device))[-1]
        return {"features": deepest[0].permute(1, 2, 0).bfloat16()}

    def file_for(dataset: Dataset, index: int) -> Path:
        picture = dataset.load(index)[0]
        picture = resize_frame(picture, working_size(len(picture), picture.shape[1], size, stretch=False))
        return cache.file_for(picture, partial(encode, picture))

    return [
        [file_for(dataset, index) for index in track(range(len(dataset)), f"Encoding {dataset.name}", len(dataset))]
        for dataset in datasets
    ]


class Projection(nn.Module):
    """From the student's deepest features to the teacher's. It is used only in training."""

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        widths, self._stride = encoder.widths[-2:], encoder.strides[-2:][0]
        self._levels = len(widths)
        self.layer = nn.Linear(sum(widths), outputs)

    def size_for(self, crop: Size) -> Size:
        """The size at which a crop's features are compared."""
        return round(crop[0] / self._stride), round(crop[1] / self._stride)

    @staticmethod
    def steps_to_fit(recipe: Recipe) -> range:
        """The steps whose crops `fit` should get."""
        return range(min(math.ceil(_FITTED_CROPS / recipe.batch), recipe.steps or _FITTED_CROPS))

    def forward(self, features: list[Tensor], wanted: Tensor, counted: Tensor) -> Tensor:
        """The mean cosine distance to `wanted`, N×h×w×C, under the pixels that `counted` marks, N×H×W."""
        rows, columns = wanted.shape[1:3]
        distance = 1 - F.cosine_similarity(self.layer(self._tokens(features, wanted)).float(), wanted, dim=-1)
        weights = F.adaptive_avg_pool2d(counted.float(), (rows, columns))
        return (distance * weights).sum() / weights.sum().clamp_min(1)

    @torch.no_grad()
    def fit(self, student: TorchRuntime, crops: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Start from ridge regression on pairs of crops and wanted features.

        A random projection's gradients would undo a student that is already trained.
        """
        width, like = self.layer.in_features + 1, self.layer.weight
        gram, cross = like.new_zeros(width, width), like.new_zeros(width, self.layer.out_features)
        for rgb, wanted in crops:
            with student.autocast():
                features = student.network.encode(rgb.to(like.device))
            tokens = F.pad(self._tokens(features, wanted).flatten(0, 2).float(), (0, 1), value=1)
            gram += tokens.T @ tokens
            cross += tokens.T @ wanted.flatten(0, 2).to(like.device)
        ridge = _RIDGE * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
        solution = torch.linalg.solve(gram + ridge, cross)
        self.layer.weight.copy_(solution[:-1].T)
        self.layer.bias.copy_(solution[-1])

    def _tokens(self, features: list[Tensor], like: Tensor) -> Tensor:
        return torch.cat([resize(one, like.shape[1:3]) for one in features[-self._levels :]], 1).movedim(1, -1)
