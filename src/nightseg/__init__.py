"""Segment street scenes at night with models trained only on daytime labels."""

from typing import Any

import lazy_loader

from nightseg.extras import NEEDED_EXTRAS, has_extra, require_extra

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use, so `--help` is quick and a plain install never meets PyTorch.
_import_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if (extra := NEEDED_EXTRAS.get(name)) and not has_extra(extra):
        # Only a call fails, so that `import *`, `help` and editors work in any install.
        return lambda *_, **__: require_extra(extra, f"`{name}`")
    return _import_public(name)
