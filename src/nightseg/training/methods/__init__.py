"""The training methods, by the name that a recipe's `objective` gives. A new one is one file and one entry here."""

from nightseg.training.methods.adversarial import Adversarial
from nightseg.training.methods.base import Method, Setup
from nightseg.training.methods.cached import Cached
from nightseg.training.methods.corrections import Corrections
from nightseg.training.methods.distil import Distil
from nightseg.training.methods.self_train import SelfTrain
from nightseg.training.methods.statistics import Statistics
from nightseg.training.methods.supervised import Supervised
from nightseg.training.methods.teacher import FromTeacher

__all__ = ["METHODS", "Method", "Setup"]

METHODS: dict[str, type[Method]] = {
    "supervised": Supervised,
    "cached": Cached,
    "distil": Distil,
    "corrections": Corrections,
    "teacher": FromTeacher,
    "adversarial": Adversarial,
    "self-train": SelfTrain,
    "statistics": Statistics,
}
