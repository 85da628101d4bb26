"""Recipes: everything about a run but its data. The defaults here are the `default` recipe.

Each key's docstring goes into the manual. One that starts with "Papers:" is listed apart, since only their systems and
the studies need that key.
"""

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
    """The optimiser and its learning-rate schedule."""

    name: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    """SGD has a momentum of 0.9."""
    rate: Positive = 3e-3
    """The head's learning rate, at the peak of the schedule."""
    encoder_factor: Weight = 0.1
    """The encoder's or its adapters' learning rate, as a multiple of `rate`. 0 freezes it."""
    weight_decay: Weight = 0.05
    """CIConv's scale is never decayed. With AdamW, nor are biases and norms."""
    schedule: Literal["cosine", "poly", "step", "plateau", "constant"] = "cosine"
    """How the rate falls. `step` divides it by 10 each `period`; `plateau` does so after ten epochs without a lower
    training loss."""
    warmup: Share = 0.05
    """The share of the run over which the rate rises to its peak."""
    period: Positive = 1.0
    """Papers: the share of the run between the drops of `step`, or after which `poly` would reach 0."""
    clip: Positive | None = 5.0
    """The largest norm of the gradient, or `null` for no clipping."""
    train_norms: bool = True
    """Papers: whether batch norm's scale and shift are trained."""


class Augment(Record, frozen=True):
    """How crops are cut and lit."""

    zoom: tuple[Positive, Positive] = (0.7, 1.4)
    """The lowest and highest zoom of a crop."""
    pad: bool = True
    """Whether a crop may reach past the frame, where it is mirrored and ignored. If not, it is zoomed in until it
    fits."""
    rotate: Weight = 0.0
    """The largest rotation either way, in degrees."""
    flip: bool = True
    """Whether half of the crops are mirrored."""
    rare: Share = 0.75
    """The share of crops that are aimed at a rare class."""
    brightness: Share = 0.2
    """Brightness is multiplied by a random factor within this much of 1."""
    contrast: Share = 0.2
    """Contrast is multiplied by a random factor within this much of 1."""
    saturation: Share = 0.2
    """Saturation is multiplied by a random factor within this much of 1."""
    hue: Share = 0.02
    """The largest shift of hue either way, as a share of a full turn."""
    night: Share = 0.5
    """The share of labelled crops that become simulated night, instead of getting the colour jitter."""
    glare: Share = 0.2
    """The share of simulated night crops that veiling glare washes out."""
    camera: Share = 0.0
    """The share of the footage's crops that are relit and pass through another simulated camera."""


class Loss(Record, frozen=True):
    """The loss on labels: class-weighted cross-entropy plus Dice."""

    class_balance: Share = 0.15
    """A class weighs its frequency to the power of minus this. 0 weighs all pixels alike."""
    dice: Weight = 1.0
    """The weight of the Dice term."""
    auxiliary: Weight = 0.1
    """Papers: the weight of the second output of the `aspp-multi` head."""
    anchor: Weight = 0.0
    """With adapters, the weight of keeping the encoder's features near those that it gives without them."""
    points: Count | None = 4096
    """How many random pixels of a crop are scored, or `null` for all."""
    boundary: Weight = 0.0
    """A pixel within two of another class is 1 + this times as likely to be among those points."""


class Distil(Record, frozen=True):
    """What the `distil` method learns from its teacher, besides the pseudo-labels."""

    temperature: Positive = 5.0
    """It softens both networks' logits in the `soft` term. It is the thesis's T."""
    soft: Weight = 0.0
    """The weight of the teacher's probabilities on the day crops. Without `--target`, the `distil` command sets this
    and `temperature` to 1."""
    hard: Weight = 1.0
    """The weight of the day labels. It is the thesis's λ."""
    features: Weight = 0.0
    """The weight of matching the teacher's deepest features on the footage, by cosine distance."""
    day_size: tuple[Side, Side] | None = None
    """The height and width at which the teacher encodes the labelled frames, so that their features are matched too.
    `null` leaves them out."""


class Adversarial(Record, frozen=True):
    """AdaptSegNet's discriminators, for the `adversarial` method."""

    loss: Literal["vanilla", "least-squares"] = "vanilla"
    """Papers: the discriminators' loss. `vanilla` is binary cross-entropy."""
    weights: tuple[Weight, ...] = (1e-3, 2e-4)
    """Papers: the weight of fooling the discriminator at each of the head's outputs, the main one first."""
    rate: Positive = 1e-4
    """Papers: the discriminators' learning rate."""


class Footage(Record, frozen=True):
    """How a run learns from the unlabelled frames of `--target`."""

    weight: Weight = 1.0
    """The weight of the footage's loss, against that of the day frames."""
    threshold: Share = 0.5
    """For `distil`: pseudo-labels below this confidence are ignored."""
    mix: Share = 0.5
    """For `distil`: the share of the footage's crops that get day objects pasted in (ClassMix)."""
    views: Literal[1, 2, 3] = 2
    """For `distil`: how many test-time augmentations of a frame the teacher averages."""
    frames: Count | None = None
    """The most frames that a teacher labels, or `null` for as many as the budget allows."""
    temperature: Positive = 0.5
    """For `adapt`: the teacher's logits are divided by this, so a value under 1 sharpens them."""
    dropout: Share = 0.5
    """For `self-train` and `teach`: the share of the coarsest feature channels that are dropped in training."""
    renewals: Positive = 6.0
    """For `self-train`: how many of the EMA teacher's time constants fit into the run."""
    area: Weight = 0.0
    """For `adapt` from a teacher: the weight of holding each class's area at the teacher's."""
    blend: Share = 0.5
    """For `adapt` from a teacher: how far the result lies from the starting weights toward the trained ones."""
    guard: bool = True
    """Whether the harm check runs, and returns the unadapted model if adapting did harm."""
    judge: str | None = "auto"
    """The larger model that the harm check compares with. `auto` takes `accurate` where it suits, and `null` none."""


class Rehearsal(Record, frozen=True):
    """How `adapt` and `teach` prevent forgetting: the model goes on learning its own predictions."""

    weight: Weight = 1.0
    """The weight of the day crops."""
    crops: Count = 48
    """For `teach`: how many day crops are encoded. A large encoder gets fewer."""
    pictures: str | None = None
    """For `teach`: a folder or video of day pictures, in place of the bundled rendered ones."""
    unmarked: Weight = 0.3
    """For `teach`: the weight of the model's own predictions where nothing is marked, and on `--target`."""
    scarce: Weight = 0.1
    """For `teach`: the weight of keeping up the probability of classes that the corrections hardly show."""


class Cache(Record, frozen=True):
    """Features and pseudo-labels that are computed once."""

    folder: str | None = None
    """Where they are kept for later runs. With `null`, they are deleted when the run ends."""
    crops: Count = 1000
    """For the `cached` method: how many crops are encoded."""
    seed: Seed = 0
    """For the `cached` method: the seed of those crops."""
    window: tuple[Side, Side] = (224, 224)
    """For the `cached` method: the height and width of the part of a crop that one step sees."""


class SourceSettings(Record, frozen=True):
    """For one labelled data set."""

    weight: Positive | None = None
    """How often crops are drawn from it (`--weight`). `null` is the square root of its count of frames."""
    complete: bool = False
    """Whether the model's classes that its list lacks are known to be under none of its labels."""


class Recipe(Record, frozen=True):
    format: Annotated[int, Meta(le=FORMAT_VERSION)] = FORMAT_VERSION
    """The version of the run folder's format. nightseg sets it."""
    name: str = "default"
    """It goes into the model's card. For a file, it is the file's stem unless stated."""
    about: str = ""
    """The line that `nightseg recipes` prints."""
    terms: str = ""
    """Credit and terms to store in the model. Those of its encoder and of the models that it learns from are added."""
    model: Spec = Spec()
    init: str | None = None
    """A model to start from (`--init`). A recipe's name is trained first, under `RUN/stages/`."""
    teacher: str | None = None
    """A model to learn from, or a recipe's name as for `init`."""
    experts: tuple[str, ...] = ()
    """Papers: finished models, or recipes' names, to join by `model.fusion`."""
    stem: Literal["sum", "reset"] = "sum"
    """With `init`, what becomes of a first convolution whose inputs differ: its weights are summed, or it is reset."""
    reflectance: str | None = None
    """Papers: a file from `study dlinv`, in place of the `dlinv` representation's bundled weights."""
    objective: str = "supervised"
    """The training method: `supervised`, `cached`, `distil`, `corrections` (that of `teach`), or one of `adapt`'s."""
    sources: tuple[SourceSettings, ...] = ()
    """Settings for each labelled data set, in the order given."""
    class_map: dict[str, str | tuple[str, ...] | None] = msgspec.field(default_factory=dict)
    """The lines of `--map`: for a class, its other name, the classes that it covers, or `null` to ignore it."""
    size: tuple[Side, Side] = (480, 640)
    """The working height and width. Only its area counts unless `stretch` is set. Smaller frames are not enlarged."""
    stretch: bool = False
    """Papers: whether every frame is resized to exactly `size`, whatever its shape."""
    crop: tuple[Side, Side] | None = (224, 224)
    """The height and width of a training crop, or `null` for the whole working size."""
    target_size: tuple[Side, Side] | None = None
    """The height and width at which the teacher, or the `adversarial` method, sees the footage. `null` is its own."""
    batch: Count = 4
    """Crops in a step, for each process."""
    minutes: Positive | None = None
    """A budget of time (`--minutes`). A run has one budget, and setting one clears the others."""
    epochs: Positive | None = None
    """A budget of passes over the labelled frames."""
    steps: Count | None = 1500
    """A budget of optimiser steps (`--steps`)."""
    seed: Seed = 0
    """Of the first weights, the crops and their lighting (`--seed`)."""
    checkpoint_seconds: Weight = 60.0
    """The time between checkpoints."""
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
