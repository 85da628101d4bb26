"""Render sample/: a few made-up streets by day and under street lamps, with exact masks. Needs the `studies` extra."""

from pathlib import Path

import mitsuba as mi
import numpy as np
from PIL import Image

from nightseg.data.classes import CAMVID
from nightseg.data.masks import write_mask

mi.set_variant("scalar_rgb")
T = mi.ScalarTransform4f
SCENES, WIDTH, HEIGHT = 6, 480, 360
SODIUM, LED = np.array([1.0, 0.5, 0.12]), np.array([1.0, 0.9, 0.7])


def rgb(value):
    return {"type": "rgb", "value": [float(part) for part in np.broadcast_to(value, 3)]}


class Street:
    """Metres, with x to the right of the road's middle, y up and z ahead."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.parts, self.lamps = [], []
        self.lamp_colour = SODIUM if seed % 2 == 0 else LED
        self.box("road", (0, -0.5, 90), (80, 1, 200), self.grain(0.11, (20, 50)))
        for z in range(0, 150, 6):
            self.box("road", (0, 0, z), (0.14, 0.01, 2.5), 0.75)
        self.building(0, 135, 60, 22)
        for side in (-1, 1):
            self.roadside(side)
        self.car(1.9, self.random.uniform(12, 20))
        self.car(-2.0, self.random.uniform(9, 28), oncoming=True)
        self.car(2.6, self.random.uniform(30, 45))

    def grain(self, colour, repeats=(3, 3)):
        noise = self.random.normal(1, 0.13, (128, 128, 1)).clip(0.5) * np.broadcast_to(colour, 3)
        bitmap = mi.Bitmap(noise.astype(np.float32))
        return {"type": "bitmap", "bitmap": bitmap, "to_uv": T().scale([*repeats, 1])}

    def add(self, label, shape, colour, glossy=False, glow=None):
        colour = colour if isinstance(colour, dict) else rgb(colour)
        matte = {"type": "diffuse", "reflectance": colour}
        self.parts.append((label, shape, {"type": "plastic", "diffuse_reflectance": colour} if glossy else matte, glow))

    def box(self, label, centre, size, colour, tilt=0, **finish):
        place = T().translate(list(centre)).rotate([1, 0, 0], tilt).scale([side / 2 for side in size])
        self.add(label, {"type": "cube", "to_world": place}, colour, **finish)

    def rod(self, label, start, end, radius, colour):
        self.add(label, {"type": "cylinder", "p0": list(start), "p1": list(end), "radius": radius}, colour)

    def ball(self, label, centre, radius, colour, **finish):
        self.add(label, {"type": "sphere", "center": list(centre), "radius": radius}, colour, **finish)

    def roadside(self, side):
        random = self.random
        self.box("pavement", (side * 7, 0, 70), (6, 0.26, 150), self.grain((0.3, 0.28, 0.25), (2, 40)))
        self.box("road", (side * 3.7, 0, 70), (0.1, 0.01, 150), (0.7, 0.6, 0.15))
        z = random.uniform(0, 4)
        while z < 120:
            length = random.uniform(9, 15)
            if random.random() < 0.72:
                self.building(side * 12, z + length / 2, 8, length)
            else:
                self.tree(side * 9.5, z + length / 2)
                for post in np.arange(z, z + length, 0.3):
                    self.box("fence", (side * 7.8, 0.8, post), (0.04, 1.4, 0.16), (0.2, 0.13, 0.08))
            z += length
        for z in np.arange(random.uniform(7, 16), 110, 22):
            self.rod("pole", (side * 4.5, 0, z), (side * 4.5, 6.5, z), 0.08, 0.2)
            self.rod("pole", (side * 4.5, 6.5, z), (side * 3.2, 6.8, z), 0.05, 0.2)
            self.ball("pole", (side * 3.2, 6.7, z), 0.17, 0.7, glow=40 * self.lamp_colour)
            self.lamps.append((side * 3.2, 6.2, z))
        z = random.uniform(11, 24)
        self.rod("pole", (side * 4.9, 0, z), (side * 4.9, 2.6, z), 0.04, 0.35)
        self.box("sign", (side * 4.9, 2.9, z), (0.8, 0.8, 0.04), (0.03, 0.12, 0.6))
        self.box("sign", (side * 4.9, 2.9, z - 0.03), (0.14, 0.55, 0.02), 0.9)
        for _ in range(2):
            self.person(side * random.uniform(5, 7), random.uniform(9, 26))

    def building(self, x, z, width, length):
        random = self.random
        floors = random.integers(2, 5)
        wall = [(0.36, 0.16, 0.1), (0.55, 0.47, 0.33), (0.6, 0.58, 0.54), (0.27, 0.2, 0.15)][random.integers(4)]
        self.box("building", (x, 1.6 * floors, z), (width, 3.2 * floors, length), self.grain(wall, (1, 1)))
        self.box("building", (x, 3.2 * floors, z), (width + 0.5, 0.35, length + 0.3), 0.15)
        for y in 1.8 + 3.1 * np.arange(floors):
            along = [((x, y, at), (width, 1.2)) for at in np.arange(z - length / 2 + 1.5, z + length / 2 - 1, 2.4)]
            across = [((at, y, z), (1.2, length)) for at in np.arange(x - width / 2 + 1.5, x + width / 2 - 1, 2.4)]
            for centre, (wide, deep) in along + across:
                glow = np.array([1, 0.75, 0.4]) * random.uniform(0.2, 1) if random.random() < 0.2 else None
                grow = np.array([0.1, 0, -0.2] if wide == width else [-0.2, 0, 0.1])
                self.box("building", centre, (wide + 0.06, 1.7, deep + 0.06), 0.7)
                self.box("building", centre, np.array([wide, 1.5, deep]) + grow, 0.02, glossy=True, glow=glow)

    def tree(self, x, z):
        self.rod("tree", (x, 0, z), (x, 5, z), 0.25, (0.08, 0.05, 0.03))
        for clump in self.random.normal((x, 5.8, z), (1.2, 1.2, 1.5), (26, 3)):
            green = np.array([0.07, 0.16, 0.03]) * self.random.uniform(0.6, 1.5)
            for leaf in self.random.normal(clump, 0.45, (45, 3)):
                self.ball("tree", leaf, 0.14, green)

    def car(self, x, z, oncoming=False):
        paint = [(0.5, 0.03, 0.03), (0.04, 0.1, 0.35), 0.6, 0.25][self.random.integers(4)]
        self.box("car", (x, 0.6, z), (1.75, 0.6, 4.1), paint, glossy=True)
        self.box("car", (x, 1.12, z), (1.5, 0.5, 1.9), 0.015, glossy=True)
        self.box("car", (x, 1.02, z - 1.05), (1.46, 0.75, 0.4), 0.015, tilt=42, glossy=True)
        self.box("car", (x, 1.4, z), (1.52, 0.07, 1.95), paint, glossy=True)
        self.box("car", (x, 0.38, z - 2.05), (1.8, 0.18, 0.14), 0.03)
        self.box("car", (x, 0.62, z - 2.05), (0.5, 0.12, 0.04), (0.8, 0.7, 0.2))
        for side in (-1, 1):
            lens, glow = (0.8, np.array([14, 13, 10])) if oncoming else ((0.4, 0.01, 0.01), np.array([4, 0.1, 0.05]))
            self.box("car", (x + side * 0.66, 0.75, z - 2.05), (0.32, 0.15, 0.04), lens, glow=glow)
            for axle in (z - 1.3, z + 1.3):
                self.ball("car", (x + side * 0.66, 0.32, axle), 0.32, 0.012)

    def person(self, x, z):
        coat, stride = self.random.uniform(0.02, 0.35, 3), self.random.uniform(0.05, 0.3)
        self.ball("pedestrian", (x, 1.78, z), 0.115, (0.5, 0.32, 0.24))
        for y in np.linspace(1.08, 1.47, 5):
            self.ball("pedestrian", (x, y, z), 0.19, coat)
        for side in (-1, 1):
            self.rod("pedestrian", (x + side * 0.1, 0.13, z + side * stride), (x + side * 0.09, 1.05, z), 0.08, 0.03)
            self.rod("pedestrian", (x + side * 0.28, 0.95, z - side * stride), (x + side * 0.2, 1.55, z), 0.05, coat)


def render(contents, integrator, samples, sharp=False):
    film = {"type": "hdrfilm", "width": WIDTH, "height": HEIGHT, "rfilter": {"type": "box" if sharp else "tent"}}
    sensor = {
        "type": "perspective",
        "fov": 65,
        "to_world": T().look_at([1.2, 1.5, 0], [0.8, 1.9, 30], [0, 1, 0]),
        "film": film,
        "sampler": {"type": "stratified", "sample_count": samples, "jitter": not sharp},
    }
    scene = {"type": "scene", "integrator": integrator, "sensor": sensor}
    return np.array(mi.render(mi.load_dict(scene | {f"part{index}": part for index, part in enumerate(contents)})))


def photograph(street, night):
    contents = [
        shape
        | {"bsdf": bsdf}
        | (
            {"emitter": {"type": "area", "radiance": rgb(glow), "sampling_weight": 0.01}}
            if night and glow is not None
            else {}
        )
        for _, shape, bsdf, glow in street.parts
    ]
    if night:
        contents.append({"type": "constant", "radiance": rgb((0.003, 0.003, 0.006)), "sampling_weight": 0.01})
        lamp = {"type": "point", "intensity": rgb(45 * street.lamp_colour)}
        contents += [lamp | {"position": list(place), "sampling_weight": 20 / place[2]} for place in street.lamps]
    else:
        contents.append({"type": "constant", "radiance": rgb((0.65, 0.8, 1.0))})
        contents.append({"type": "directional", "direction": [0.35, -1, 0.5], "irradiance": rgb((2.6, 2.3, 1.8))})
    light = render(contents, {"type": "path", "max_depth": 2 if night else 3}, 49 if night else 16)[..., :3]
    return Image.fromarray((light.clip(0, 1) ** (1 / 2.2) * 255).round().astype(np.uint8))


def label(street):
    """Paint each shape with its class index, and read the paint back. The sky, class 0, is where nothing is hit."""
    contents = [
        shape | {"bsdf": {"type": "diffuse", "reflectance": rgb(CAMVID.names.index(name) / 16)}}
        for name, shape, _, _ in street.parts
    ]
    return (
        (render(contents, {"type": "aov", "aovs": "paint:albedo"}, 1, sharp=True)[..., 0] * 16).round().astype(np.uint8)
    )


def main():
    for seed in range(SCENES):
        street = Street(seed)
        mask = label(street)
        for time in ("day", "night"):
            folder = Path(__file__).parent.parent / "sample" / time
            for part in ("images", "masks"):
                (folder / part).mkdir(parents=True, exist_ok=True)
            (folder / "classes.txt").write_text("\n".join(CAMVID.names) + "\n")
            photograph(street, time == "night").save(folder / "images" / f"rendered-{seed}.jpg", quality=92)
            write_mask(folder / "masks" / f"rendered-{seed}.png", mask, CAMVID)


if __name__ == "__main__":
    main()
