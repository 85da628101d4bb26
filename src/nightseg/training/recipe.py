"""Recipes: everything about a run but its data. The defaults here are the `default` recipe."""

from typing import Annotated, Literal

import msgspec
import yaml
from msgspec import Meta

from nightseg.card import FORMAT_VERSION, SHORTEST_SIDE, Record, Spec

# The upper bounds keep out infinity, and sizes that no machine could hold.
Count = Annotated[int, Meta(ge=1, le=10**9)]
Side = Annotated[int, Meta(ge=SHORTEST_SIDE, le=8192)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Optimiser(Record, frozen=True):
    name: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    rate: Positive = 3e-3
    encoder_factor: Weight = 0.1
    weight_decay: Weight = 0.05
    schedule: Literal["cosine", "poly", "step", "plateau", "constant"] = "cosine"
    # The share of the run that warms up; and, for "poly" and "step", that ends the decay or passes between drops.
    warmup: Share = 0.05
    period: Positive = 1.0
    clip: Positive | None = 5.0
    train_norms: bool = True


class Augment(Record, frozen=True):
    zoom: tuple[Positive, Positive] = (0.7, 1.4)
    # Whether a crop may reach past the frame. If not, its zoom is raised until it fits.
    pad: bool = True
    rotate: Weight = 0.0
    flip: bool = True
    rare: Share = 0.75
    brightness: Share = 0.2
    contrast: Share = 0.2
    saturation: Share = 0.2
    hue: Share = 0.02
    night: Share = 0.5
    # The share of night crops that glare washes out, and of footage crops that pass through another camera.
    glare: Share = 0.2
    camera: Share = 0.0


class Loss(Record, frozen=True):
    class_balance: Share = 0.15
    dice: Weight = 1.0
    auxiliary: Weight = 0.1
    anchor: Weight = 0.0
    # How many pixels of a crop are scored, or null for all; and how much likelier one at a boundary is to be drawn.
    points: Count | None = 4096
    boundary: Weight = 0.0


class Distil(Record, frozen=True):
    temperature: Positive = 5.0
    soft: Weight = 0.0
    hard: Weight = 1.0
    features: Weight = 0.0
    # The size at which the teacher encodes the labelled frames, whose features are then matched too.
    day_size: tuple[Side, Side] | None = None


class Adversarial(Record, frozen=True):
    loss: Literal["vanilla", "least-squares"] = "vanilla"
    weights: tuple[Weight, ...] = (1e-3, 2e-4)
    rate: Positive = 1e-4


class Footage(Record, frozen=True):
    """How `adapt` and `distil` learn from unlabelled night frames."""

    weight: Weight = 1.0
    # For `distil`: the least confidence of a label, and the share of crops that get day objects pasted in.
    threshold: Share = 0.5
    mix: Share = 0.5
    # For `distil`: how many views of a frame the teacher takes, and the most frames that it labels.
    views: Literal[1, 2, 3] = 2
    frames: Count | None = None
    # For self-training.
    temperature: Positive = 0.5
    dropout: Share = 0.5
    renewals: Positive = 6.0
    # The weight of holding each class's area at the teacher's.
    area: Weight = 0.0
    guard: bool = True
    # The larger model that the harm check compares with: a name, "auto" or null.
    judge: str | None = "auto"


class Rehearsal(Record, frozen=True):
    """How a model keeps what it knows while it is adapted or taught: it goes on learning its own answers."""

    weight: Weight = 1.0
    crops: Count = 48
    # For `teach`: day pictures in place of the rendered ones, and the weight of own answers where nothing is marked.
    pictures: str | None = None
    unmarked: Weight = 0.3
    # For `teach`: the weight of keeping the probability of classes that the corrections hardly show.
    scarce: Weight = 0.1


class Cache(Record, frozen=True):
    """Features and pseudo-labels are kept in `folder`, for other runs too. Without it they last until the run ends."""

    folder: str | None = None
    # For the cached method: how many crops are encoded, their seed, and the part of one that a step sees.
    crops: Count = 1000
    seed: Seed = 0
    window: tuple[Side, Side] = (224, 224)


class SourceSettings(Record, frozen=True):
    """For one labelled data set. Its `weight` is by default the square root of its count of frames."""

    weight: Positive | None = None
    # Whether the model's classes that its list lacks are known to be under none of its labels.
    complete: bool = False


class Recipe(Record, frozen=True):
    format: Annotated[int, Meta(le=FORMAT_VERSION)] = FORMAT_VERSION
    name: str = "default"
    about: str = ""
    terms: str = ""
    model: Spec = Spec()
    # Other models, by name or path. A recipe's name is trained first.
    init: str | None = None
    teacher: str | None = None
    experts: tuple[str, ...] = ()
    stem: Literal["sum", "reset"] = "sum"
    reflectance: str | None = None
    # The training method.
    objective: str = "supervised"
    sources: tuple[SourceSettings, ...] = ()
    class_map: dict[str, str | tuple[str, ...] | None] = msgspec.field(default_factory=dict)
    size: tuple[Side, Side] = (480, 640)
    stretch: bool = False
    crop: tuple[Side, Side] | None = (224, 224)
    target_size: tuple[Side, Side] | None = None
    batch: Count = 4
    # The budget is one of minutes, epochs and steps.
    minutes: Positive | None = None
    epochs: Positive | None = None
    steps: Count | None = 1500
    seed: Seed = 0
    checkpoint_seconds: Weight = 60.0
    optimiser: Optimiser = Optimiser()
    augment: Augment = Augment()
    loss: Loss = Loss()
    distil: Distil = Distil()
    adversarial: Adversarial = Adversarial()
    footage: Footage = Footage()
    rehearsal: Rehearsal = Rehearsal()
    cache: Cache = Cache()


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(msgspec.json.decode(msgspec.json.encode(recipe)), sort_keys=False, allow_unicode=True)
