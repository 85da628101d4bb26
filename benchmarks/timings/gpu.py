"""The default model on a GPU."""

import json
import tempfile
from functools import partial

from measuring import WORK, Table, frame, make_dataset, make_video, once, timed

import nightseg


def gpu():
    model, pixels = nightseg.load(), frame(0, (1080, 1920))[0]
    folder, video = (
        make_dataset(WORK / "hd", 160, (1080, 1920)) / "images",
        make_video(WORK / "hd.mp4", 160, (1080, 1920)),
    )
    rows = [
        ["1080p, model.segment", 1000 / timed(partial(model.segment, pixels))],
        ["1080p, batches of 8", 8000 / timed(partial(model.predict, [pixels] * 8))],
        [
            "1080p JPEG folder to masks and overlays",
            160 / once(partial(nightseg.segment, folder, model, tempfile.mkdtemp(dir=WORK))),
        ],
        [
            "1080p video to overlay video",
            160 / once(partial(nightseg.segment, video, model, tempfile.mkdtemp(dir=WORK))),
        ],
    ]
    data = make_dataset(WORK / "training", 12, (360, 480))
    for batch, steps in ((4, 10), (4, 100), (32, 10), (32, 100)):  # the short runs warm up
        run = WORK / f"run-{batch}-{steps}"
        nightseg.train(data, run, settings={"batch": batch}, steps=steps, report=False)
        metrics = json.loads((run / "metrics.json").read_text())
        seconds = metrics["seconds"] - metrics["setup_seconds"]
        label = f"training, batch {batch} ({metrics['waiting_seconds'] / seconds:.0%} waiting for data)"
        rows += [[label, batch * steps / seconds]] if steps > 10 else []
    return Table(["", "rate"], rows)
