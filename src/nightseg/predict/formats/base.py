"""What every output format gives."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nightseg.predict.result import Result
from nightseg.predict.segmenter import Segmenter


@dataclass(frozen=True)
class Writer:
    """Writes one PNG of a result. `form` names what its pixels mean, and goes into the file's stamp."""

    form: str
    write: Callable[[Path, Result], None]


# A format gives the model to run, and a writer for each subfolder.
Format = Callable[[Segmenter], tuple[Segmenter, dict[str, Writer]]]
