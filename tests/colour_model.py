"""A model whose right answers are known: it classes each pixel by its nearest colour."""

import csv
import time

import cv2
import numpy as np

from nightseg import Segmenter
from nightseg.card import Card, Spec
from nightseg.data.classes import Classes
from nightseg.runtimes.base import Runtime

CLASSES = Classes.named(["road", "sky", "person", "car"])
ROAD, SKY, PERSON, CAR = range(4)
COLOURS = np.array([(40, 40, 40), (10, 10, 60), (70, 25, 25), (20, 80, 30)], np.uint8)
SIZE = (120, 160)


class ColourRuntime(Runtime):
    """`jitter` is noise on the logits, `sharpness` their scale, and `delay` the seconds that a frame takes."""

    def __init__(self, size, jitter, sharpness, delay, classes):
        self.card = Card(Spec(), classes.names, classes.colours, size)
        self.jitter, self.sharpness, self.delay = jitter, sharpness, delay
        self.random, self.last_seen = np.random.default_rng(0), None

    def represent(self, pixels):
        self.last_seen = pixels[0]
        time.sleep(self.delay)
        return pixels.transpose(0, 3, 1, 2).astype(np.float32)

    def classify(self, planes):
        distances = [np.abs(planes - colour[:, None, None]).sum(1) for colour in COLOURS]
        logits = -self.sharpness * np.stack(distances, 1)
        return logits + self.jitter * self.random.standard_normal(logits.shape, np.float32) if self.jitter else logits


def colour_model(size=SIZE, jitter=0.0, sharpness=0.1, delay=0.0, classes=CLASSES, name="colours"):
    return Segmenter(ColourRuntime(size, jitter, sharpness, delay, classes), name)


def street(person_at=None):
    """A mask: sky over road, with a car that is a hole in the road and has a window."""
    mask = np.full(SIZE, ROAD, np.uint8)
    cv2.fillPoly(mask, [np.array([(0, 0), (160, 0), (160, 30), (70, 48), (0, 35)])], SKY)
    cv2.ellipse(mask, (110, 85), (32, 20), 0, 0, 360, CAR, -1)
    mask[78:90, 100:120] = SKY
    if person_at is not None:
        mask[55:100, person_at : person_at + 10] = PERSON
    return mask


def table(out):
    with (out / "frames.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
