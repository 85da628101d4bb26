"""Running one of the papers' experiments."""

from importlib import import_module
from pathlib import Path

from nightseg.errors import UsageError, unknown
from nightseg.files import PathLike

STUDIES = ("retrieval", "robustness", "dlinv", "segmentation", "adaptation")
SCALES = ("smoke", "small", "night", "paper")
_WITH_NIGHT_SCALE = ("segmentation", "adaptation")


def study(
    name: str, out: PathLike, *, data: PathLike | None = None, scale: str = "small", device: str | None = None
) -> Path:
    """Run a study, and return the path of its report. `data` holds data sets by name, such as mnist/ and camvid/.

    Finished cells are skipped, and several processes given the same arguments share the cells between them.
    """
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if scale == "night" and name not in _WITH_NIGHT_SCALE:
        raise UsageError(
            f"The {name} study has no night scale, since it uses no street scenes. Give smoke, small or paper. "
            f"Only {' and '.join(_WITH_NIGHT_SCALE)} run on real night."
        )
    from nightseg.studies.grid import Grid
    from nightseg.studies.publishing import publish

    grid = Grid(name, Path(out), Path(data or "data"), scale, device)
    lead, sections = import_module(f"nightseg.studies.{name}").run(grid)
    return publish(grid.out, name, scale, lead, sections)
