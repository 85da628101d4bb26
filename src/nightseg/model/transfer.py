"""Starting one network from another's weights."""

import logging
from collections.abc import Sequence
from typing import Literal

from timm.models import adapt_input_conv
from torch import nn

from nightseg.data.label_space import same_classes
from nightseg.errors import NightsegError
from nightseg.nn.network import Network

log = logging.getLogger(__name__)


def transfer(
    source: Network,
    target: Network,
    source_classes: Sequence[str],
    classes: Sequence[str],
    stem: Literal["sum", "reset"],
    name: str,
) -> None:
    """Copy whatever fits, and of the class layer each class that matches by name or synonym.

    A first convolution with other input planes is summed over them, or left as it is.
    """
    ours = target.state_dict()
    theirs = {key: value for key, value in source.state_dict().items() if key in ours}
    rows = {index: found[0] for index, found in enumerate(same_classes(classes, source_classes)) if found}
    if list(rows.values()) != list(range(len(classes))) or len(classes) != len(source_classes):
        # A gate's layers mix all the classes, so only its experts carry over.
        theirs = {key: value for key, value in theirs.items() if not key.startswith(("gates.", "classify."))}
        for key in [key for key in theirs if ".classify." in key and theirs[key].shape[1:] == ours[key].shape[1:]]:
            layer = ours[key].clone()
            layer[list(rows)] = theirs[key][list(rows.values())].to(layer)
            theirs[key] = layer
    first = next(
        f"{key}.weight"
        for key, layer in target.named_modules()
        if isinstance(layer, nn.Conv2d) and ".representation." not in key
    )
    if first in theirs and theirs[first].shape != ours[first].shape and len(theirs[first]) == len(ours[first]):
        planes = ours[first].shape[1]
        if stem == "sum":
            summed = theirs[first].sum(1, keepdim=True).expand_as(ours[first]) / planes
            theirs[first] = adapt_input_conv(planes, theirs[first]) if theirs[first].shape[1] == 3 else summed
        log.info("The first convolution has other input planes, and is %s.", "summed" if stem == "sum" else "reset")
    fitting = {key: value for key, value in theirs.items() if value.shape == ours[key].shape}
    encoder = [key for key in ours if "encoder." in key and ".representation." not in key and ".adapters." not in key]
    if sum(key in fitting for key in encoder) < len(encoder) / 3:
        raise NightsegError(f"{name} has another encoder than this recipe, so it cannot start it. Set model.encoder.")
    target.load_state_dict(fitting, strict=False)
    log.info("Starting from %s (%d of %d tensors).", name, len(fitting), len(ours))
    if unused := len(source.state_dict().keys() - fitting.keys()):
        log.info("%d of its tensors have no place in the new network.", unused)
    if new := [one for index, one in enumerate(classes) if index not in rows]:
        log.info("It keeps %d of its classes. These are new: %s.", len(rows), ", ".join(new))
