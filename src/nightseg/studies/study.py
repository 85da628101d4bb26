"""Running one of the papers' experiments."""

from importlib import import_module
from pathlib import Path

from nightseg.errors import unknown
from nightseg.files import PathLike

STUDIES = ("retrieval", "robustness", "dlinv", "segmentation", "adaptation")
SCALES = ("smoke", "small", "paper")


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
    from nightseg.studies.grid import Grid

    grid = Grid(name, Path(out), Path(data or "data"), scale, device)
    return grid.publish(*import_module(f"nightseg.studies.{name}").run(grid))
