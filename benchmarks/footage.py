"""What smoothing gains and costs, and how faithful the pre-annotations are, on real frames.

    python benchmarks/footage.py DATA [--models fast default]

DATA holds bdd/night and camvid/clip. It prints Markdown, and takes about one CPU-minute.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

import nightseg
from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.masks import open_mask, write_mask
from nightseg.data.pictures import read_picture, resize_frame
from nightseg.predict.formats import ANNOTATORS
from nightseg.predict.smoothing import Smoother

SMALL, NOISE_LEVELS = (360, 640), 4
STILL_SCENES, STILL_FRAMES, ANNOTATED_FRAMES = 3, 12, 4


def changed(results: Iterable[nightseg.Result]) -> float:
    masks = np.array([result.mask for result in results])
    return (masks[1:] != masks[:-1]).mean()


def still_scenes(model: nightseg.Segmenter, night: Dataset) -> dict[str, str]:
    random, raw, steady = np.random.default_rng(0), [], []
    for index in evenly_spaced(len(night), STILL_SCENES):
        scene = resize_frame(read_picture(night.frames[index].picture), SMALL)
        noisy = scene + random.normal(0, NOISE_LEVELS, (STILL_FRAMES, *scene.shape))
        results = list(model.stream(noisy.round().clip(0, 255).astype(np.uint8), smooth=False))
        raw.append(changed(results))
        steady.append(changed(map(Smoother(), results)))
    return {"pixels that change class in a still night scene": f"{np.mean(raw):.1%} → {np.mean(steady):.1%}"}


def clip_as_video(model: nightseg.Segmenter, data: Path, work: Path) -> dict[str, str]:
    smoother, model_time, smoothing_time = Smoother(), 0.0, 0.0
    for name in ("raw", "steady"):
        (work / name).mkdir()
    for frame in open_dataset(data).frames:
        pixels, start = read_picture(frame.picture), time.process_time()
        raw = model.segment(pixels)
        segmented = time.process_time()
        steady = smoother(raw)
        smoothing_time += time.process_time() - segmented
        model_time += segmented - start
        for name, result in (("raw", raw), ("steady", steady)):
            write_mask(work / name / f"{frame.picture.stem}.png", result.mask, result.classes)
    before, after = (nightseg.evaluate(data, predictions=work / name)[0] for name in ("raw", "steady"))
    return {
        "`camvid/clip` mIoU": f"{before.miou:.1f} → {after.miou:.1f}",
        **{
            f"its {name} IoU": f"{before.iou[name]:.1f} → {after.iou[name]:.1f}" for name in ("pedestrian", "bicyclist")
        },
        "time that smoothing adds": f"{smoothing_time / model_time:.0%}",
    }


def read_by_pycocotools(out: Path, names: list[str]) -> dict[str, np.ndarray]:
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(out / "annotations.json")
    masks = {}
    for image in coco.imgs.values():
        mask = masks[Path(image["file_name"]).stem] = np.full((image["height"], image["width"]), IGNORE)
        for annotation in coco.imgToAnns[image["id"]]:
            mask[coco.annToMask(annotation) > 0] = names.index(coco.cats[annotation["category_id"]]["name"])
    return masks


def read_by_nightseg(out: Path, names: list[str]) -> dict[str, np.ndarray]:
    dataset = open_dataset(out)
    indices = np.array([names.index(name) if name in names else IGNORE for name in dataset.classes.names])
    return {frame.picture.stem: indices[dataset.label(index)[0]] for index, frame in enumerate(dataset.frames)}


def pre_annotations(model: nightseg.Segmenter, night: Dataset, work: Path) -> dict[str, str]:
    pictures, found = [night.frames[index].picture for index in evenly_spaced(len(night), ANNOTATED_FRAMES)], {}
    for format in ANNOTATORS:
        nightseg.segment(pictures, model, work / format, format=format, overlays=False)
        read = read_by_pycocotools if format == "coco" else read_by_nightseg
        agreements = [
            (mask == open_mask(work / format / f"masks/{stem}.png").pixels).mean()
            for stem, mask in read(work / format, model.classes).items()
        ]
        found[f"`{format}`"] = f"{np.mean(agreements):.1%}"
    return found


def print_table(models: list[str], columns: list[dict[str, str]]) -> None:
    print("| |", " | ".join(f"`{name}`" for name in models), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} |", " | ".join(column[row] for column in columns), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", "default"])
    arguments = parser.parse_args()
    night, smoothing, annotations = open_dataset(arguments.data / "bdd/night"), [], []
    for name in arguments.models:
        model = nightseg.load(name, runtime="onnx", device="cpu")
        with tempfile.TemporaryDirectory() as work:
            clip = clip_as_video(model, arguments.data / "camvid/clip", Path(work))
            smoothing.append(still_scenes(model, night) | clip)
            annotations.append(pre_annotations(model, night, Path(work)))
    print_table(arguments.models, smoothing)
    print_table(arguments.models, annotations)


if __name__ == "__main__":
    main()
