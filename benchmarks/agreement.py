"""How runtimes, exports and sizes change the bundled models' results on real frames.

    python benchmarks/agreement.py DATA [--models fast default] [--frames 30]

DATA holds bdd/. The labels of bdd/night are model-labelled. It prints Markdown, and takes about three CPU-minutes.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import nightseg
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import read_picture, resize_frame, write_picture
from nightseg.runtimes.onnx_runtime import open_session

sys.modules["openvino_telemetry"] = None  # OpenVINO then sends nothing

SMALL, FRAMES_IN_STRIP, EXPORTED_FRAMES = (360, 640), 5, 4


def joined(night: Dataset, count: int, in_strip: int, folder: Path) -> Path:
    """A data set of `count` frames at 640×360, with `in_strip` of them side by side in each picture."""
    frames = [night.load(index) for index in evenly_spaced(len(night), count)]
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(night.classes.names))
    for first in range(0, len(frames), in_strip):
        group = frames[first : first + in_strip]
        masks = [cv2.resize(mask, SMALL[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for _, mask in group]
        write_picture(folder / f"images/{first}.png", np.hstack([resize_frame(pixels, SMALL) for pixels, _ in group]))
        write_picture(folder / f"masks/{first}.png", np.hstack(masks))
    return folder


def miou(data: Path, model: nightseg.Segmenter, **options) -> str:
    return f"{nightseg.evaluate(data, model, **options)[0].miou:.1f}"


def agreement(first: list[np.ndarray], second: list[np.ndarray]) -> str:
    return f"{(np.array(first) == np.array(second)).mean():.3%}"


def in_onnx_runtime(path: Path, frames: list[np.ndarray]) -> list[np.ndarray]:
    session = open_session(path, path.name, None, 1)
    return [session.run(["mask"], {"pictures": frame[None]})[0][0] for frame in frames]


def in_opencv(path: Path, frames: list[np.ndarray]) -> list[np.ndarray]:
    network, masks = cv2.dnn.readNetFromONNX(str(path)), []
    for frame in frames:
        network.setInput(frame[None])
        masks.append(network.forward("mask")[0].copy())
    return masks


def in_openvino(path: Path, frames: list[np.ndarray], precision: str) -> list[np.ndarray]:
    import openvino

    network = openvino.compile_model(str(path), "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return [network(frame[None])["mask"][0] for frame in frames]


def cpu_time(model: nightseg.Segmenter, frame: np.ndarray) -> float:
    seconds = []
    for _ in range(5):
        start = time.process_time()
        model.predict([frame])
        seconds.append(time.process_time() - start)
    return min(seconds)


def figures(name: str, data: Path, apart: Path, strips: Path, frames: list[np.ndarray]) -> dict[str, str]:
    model = nightseg.load(name, runtime="onnx", device="cpu", float32=True)
    found = {
        "night mIoU, ONNX Runtime": miou(apart, model),
        "night mIoU, PyTorch": miou(apart, nightseg.load(name, runtime="pytorch", device="cpu")),
        "night mIoU, five frames in a strip": miou(strips, model),
        "`bdd/day` mIoU, the model's own size": miou(data / "bdd/day", model),
        "`bdd/day` mIoU, `--size 768x432`": miou(data / "bdd/day", model, size="768x432"),
        "`bdd/day` mIoU, `--size full` (1024×576)": miou(data / "bdd/day", model, size="full"),
    }
    static, int8 = apart.with_name(f"{name}.onnx"), apart.with_name(f"{name}-int8.onnx")
    nightseg.export(name, static, size="1280x720")
    nightseg.export(name, int8, size="1280x720", int8=True, calibrate=data / "bdd/night-unlabelled")
    own, exported = [result.mask for result in model.segment(frames)], in_onnx_runtime(static, frames)
    small, quantised = resize_frame(frames[0], SMALL), nightseg.load(int8, device="cpu")
    return found | {
        "the export against `segment`": agreement(exported, own),
        f"OpenCV {cv2.__version__} against ONNX Runtime": agreement(in_opencv(static, frames), exported),
        "OpenVINO against ONNX Runtime": agreement(in_openvino(static, frames, "f32"), exported),
        "OpenVINO in bfloat16 against ONNX Runtime": agreement(in_openvino(static, frames, "bf16"), exported),
        "the int8 export against `segment`": agreement(in_onnx_runtime(int8, frames), own),
        "the int8 network's speed against float32": f"{cpu_time(model, small) / cpu_time(quantised, small):.2f}×",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", "default"])
    parser.add_argument("--frames", type=int, default=30)
    arguments = parser.parse_args()
    night = open_dataset(arguments.data / "bdd/night")
    frames = [read_picture(night.frames[index].picture) for index in evenly_spaced(len(night), EXPORTED_FRAMES)]
    with tempfile.TemporaryDirectory() as work:
        apart, strips = (joined(night, arguments.frames, n, Path(work, str(n))) for n in (1, FRAMES_IN_STRIP))
        columns = [figures(name, arguments.data, apart, strips, frames) for name in arguments.models]
    print("| |", " | ".join(f"`{name}`" for name in arguments.models), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} |", " | ".join(column[row] for column in columns), "|")


if __name__ == "__main__":
    main()
