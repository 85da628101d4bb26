"""The report on models and data sets."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from nightseg.data.classes import Classes
from nightseg.data.pictures import read_picture, to_bytes
from nightseg.evaluation.metrics import Score
from nightseg.evaluation.predictions import Predictions
from nightseg.evaluation.scoring import Scored
from nightseg.files import read_text
from nightseg.report import plots
from nightseg.report.edges import draw_w
from nightseg.report.page import THUMBNAIL_SIDE, Cell, Section, Table, legend, picture, write_page

_OTHER = "(other)"
_THINNEST = 32


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Each path's last two parts, or as many more as tell them apart."""
    parts = {name: Path(name).parts for name in names}
    for depth in range(2, max(map(len, parts.values())) + 1):
        short = {name: Path(*own[-depth:]).as_posix() for name, own in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return {name: name for name in names}


def labels(scores: Sequence[Score]) -> list[str]:
    """What tells each score from the others: its data, its model, or both."""
    models, data = short_names([score.model for score in scores]), short_names([score.data for score in scores])
    return [
        data[score.data] if len(models) == 1 else f"{models[score.model]} on {data[score.data]}" for score in scores
    ]


def class_table(scores: Sequence[Score]) -> Table:
    """Classes down; each score's IoU across, then each one's boundary IoU. The means come with their divisors."""
    outlined = {
        label: score for label, score in zip(labels(scores), scores, strict=True) if score.boundaries is not None
    }
    columns = [score.iou for score in scores] + [score.boundary_iou for score in outlined.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    rows: list[list[Cell]] = [[name, *(column.get(name) for column in columns)] for name in names]
    means = [f"{score.miou:.1f} (÷{score.divisor})" for score in scores]
    rows.append(["mIoU", *means, *(score.boundary_miou for score in outlined.values())])
    blanks = [""] * len(outlined)
    if any(score.divisor != score.cityscapes_divisor for score in scores):
        means = [f"{score.cityscapes_miou:.1f} (÷{score.cityscapes_divisor})" for score in scores]
        rows.append(["Cityscapes rule", *means, *blanks])
    rows.append(["accuracy", *(score.accuracy for score in scores), *blanks])
    headings = [f"boundary IoU, {label}" if len(scores) > 1 else "boundary IoU" for label in outlined]
    return Table(["class", *labels(scores), *headings], rows)


def write_report(path: Path, results: Sequence[Scored], note: str = "") -> None:
    scores = [result.score for result in results]
    names, classes = labels(scores), list(dict.fromkeys(name for score in scores for name in score.classes))
    by_class = {name: [score.iou.get(one) for one in classes] for name, score in zip(names, scores, strict=True)}
    sections = [
        _overview(scores),
        Section(
            "Classes",
            "IoU in percent. Boundary IoU counts only the pixels within 2% of the picture's diagonal of an outline. "
            "n/a: no labelled pixel, or a class that the model does not know.",
            [class_table(scores)],
            [plots.bars(classes, by_class, "IoU (%)")] if len(classes) <= 40 else [],
        ),
        Section("Confusion", "Each row in percent of that true class.", figures=list(map(_confusion, scores, names))),
        *_curves(scores),
        *(_gallery(result, name) for result, name in zip(results, names, strict=True) if not result.dataset.classifies),
    ]
    write_page(path, "nightseg report", note, sections)


def _overview(scores: Sequence[Score]) -> Section:
    models, data = short_names([score.model for score in scores]), short_names([score.data for score in scores])
    cells = {
        (score.model, score.data): "{:.1f} [{:.1f}, {:.1f}]".format(score.miou, *score.interval()) for score in scores
    }
    grid = Table(
        ["model", *data.values()],
        [[short, *(cells.get((model, one)) for one in data)] for model, short in models.items()],
    )
    details = Table(
        ["score", "labels", "frames", "mIoU", "divisor", "boundary mIoU", "Cityscapes rule", "divisor"],
        [
            [
                name,
                one.layout,
                len(one.frames),
                one.miou,
                one.divisor,
                one.boundary_miou,
                one.cityscapes_miou,
                one.cityscapes_divisor,
            ]
            for name, one in zip(labels(scores), scores, strict=True)
        ],
    )
    text = (
        "mIoU in percent over the classes that have labelled pixels, with a 95% bootstrap interval over frames. "
        "Cityscapes' rule also counts, as 0, a class that was predicted but never labelled."
    )
    return Section("Models against data sets", text, [grid, details])


def _confusion(score: Score, caption: str) -> plots.Figure:
    size = len(score.classes) + int(score.confusion[-1].any() or score.confusion[:, -1].any())
    return plots.confusion(score.confusion[:size, :size], [*score.classes, _OTHER][:size], caption)


def _curves(scores: Sequence[Score]) -> list[Section]:
    series = {}
    for model, name in short_names([score.model for score in scores]).items():
        metrics = Path(model, "metrics.json")
        if metrics.is_file() and (curve := json.loads(read_text(metrics)).get("curve")):
            series[name] = [point["seconds"] / 60 for point in curve], [point["miou"] for point in curve]
    text = "On each run's own validation data: a few frames along the way, and all of them at the end."
    return (
        [Section("mIoU against training time", text, figures=[plots.lines(series, "minutes", "mIoU (%)")])]
        if series
        else []
    )


def _gallery(result: Scored, name: str) -> Section:
    score, dataset, source = result.score, result.dataset, result.source
    lists = [dataset.classes] if isinstance(source, Predictions) else [source.card.class_list, dataset.classes]
    own = {one: colour for known in lists for one, colour in zip(known.names, known.colours, strict=True)}
    fallback = Classes.named(score.classes).colours
    colours = [own.get(one, colour) for one, colour in zip(score.classes, fallback, strict=True)]
    palette = np.array([*colours, (40, 40, 40), (255, 255, 255)], np.uint8)  # then "other", and last "ignored"
    mious = score.frame_mious()
    ranked = np.argsort(mious)[: np.isfinite(mious).sum()].tolist()
    chosen = dict.fromkeys(ranked[len(ranked) // 2 :][:2], "Typical") | dict.fromkeys(ranked[:2], "Worst")
    section = Section(f"Frames: {name}", legend=legend([*score.classes, _OTHER, "(ignored)"], palette))
    for position, kind in chosen.items():
        index = result.indices[position]
        pixels, truth = read_picture(dataset.frames[index].picture), dataset.label(index)[0]
        predicted = source.read(index) if isinstance(source, Predictions) else source.segment(pixels).mask
        size = _thumbnail_size(*truth.shape)
        small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        truth, predicted = (cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST) for mask in (truth, predicted))
        figures = [
            picture(to_bytes(small), "picture"),
            picture(draw_w(small), "invariant W"),
            picture(palette[result.truth_table[truth]], "truth", flat=True),
            picture(palette[result.predicted_table[predicted]], "prediction", flat=True),
        ]
        section.strips.append((f"{kind}: {dataset.frames[index].picture.name}, mIoU {mious[position]:.1f}", figures))
    return section


def _thumbnail_size(height: int, width: int) -> tuple[int, int]:
    """Width and height. A thin strip is stretched, so that it can be seen."""
    zoom = THUMBNAIL_SIDE / max(height, width)
    return max(round(width * zoom), _THINNEST), max(round(height * zoom), _THINNEST)
