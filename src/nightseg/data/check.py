"""Finding the faults in a data set before training on it."""

from nightseg.data.layouts import open_splits
from nightseg.data.survey import Survey, survey
from nightseg.files import PathLike


def check(data: PathLike) -> list[Survey]:
    """Survey every split of a data set, or the one named as in `folder:val`."""
    return [survey(dataset) for dataset in open_splits(data)]
