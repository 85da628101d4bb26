"""Scoring, and inputs of growing size."""

import contextlib
import io

import numpy as np
from measuring import WORK, Table, command, frame, make_dataset, make_video, once

import nightseg
from nightseg.data.classes import CITYSCAPES_IDS
from nightseg.data.pictures import write_picture


def scoring():
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    ids, root = np.array(CITYSCAPES_IDS, np.uint8), WORK / "cityscapes"
    pictures, truths, predictions = root / "leftImg8bit/val/a", root / "gtFine/val/a", root / "predicted"
    for folder in (pictures, truths, predictions):
        folder.mkdir(parents=True)
    for index in range(40):
        mask, stem = ids[frame(index, (1024, 2048))[1]], f"a_000000_{index:06}"
        (pictures / f"{stem}_leftImg8bit.png").touch()
        write_picture(truths / f"{stem}_gtFine_labelIds.png", mask)
        write_picture(predictions / f"{stem}.png", np.roll(mask, 5, 1))
    official.args.evalInstLevelScore, official.args.quiet, official.args.JSONOutput = False, True, False
    np.in1d = np.isin  # cityscapesScripts still calls it
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = once(
            lambda: official.evaluateImgLists(
                *(sorted(map(str, folder.iterdir())) for folder in (predictions, truths)), official.args
            )
        )
    nightseg.evaluate(root, predictions=predictions)
    ours, whole = (
        once(lambda: nightseg.evaluate(root, predictions=predictions)),
        command("evaluate", root, "--predictions", predictions)[0],
    )
    rows = [
        [name, seconds, f"{theirs / seconds:.1f}×"]
        for name, seconds in (("cityscapesScripts", theirs), ("Python", ours), ("command", whole))
    ]
    return Table(["", "seconds", "gain"], rows)


def scaling():
    """With a toy network, so that the reading and writing around it is what is measured."""
    toy = ["--set", "model.encoder=toy-norm", "--set", "size=[120,160]", "--steps", 5]
    command("train", make_dataset(WORK / "toy-data", 6, (120, 160)), "--out", WORK / "toy", *toy)
    segment = ["segment", "--model", WORK / "toy", "--out", WORK / "toy-out"]
    jobs = {
        "train, 2048×1024 frames": (
            3000,
            lambda n: [
                "train",
                make_dataset(WORK / f"t{n}", n, (1024, 2048)),
                "--out",
                WORK / f"r{n}",
                *toy[:2],
                *toy[4:],
            ],
        ),
        "segment, 320×240 video": (3000, lambda n: [*segment, make_video(WORK / f"v{n}.mp4", n, (240, 320))]),
        "segment, 320×240 pictures": (
            5000,
            lambda n: [*segment, make_dataset(WORK / f"p{n}", n, (240, 320)) / "images"],
        ),
    }
    rows = ([name, count, *command(*line(count // 10)), *command(*line(count))] for name, (count, line) in jobs.items())
    return Table(["", "frames", "a tenth: seconds", "GB", "all: seconds", "GB"], list(rows))
