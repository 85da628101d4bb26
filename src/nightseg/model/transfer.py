"""Starting one network from another's weights."""

import logging
from typing import Literal

from timm.models import adapt_input_conv
from torch import nn

from nightseg.errors import NightsegError
from nightseg.nn.network import Network

log = logging.getLogger(__name__)


def transfer(source: Network, target: Network, same_classes: bool, stem: Literal["sum", "reset"], name: str) -> None:
    """Copy whatever fits. A first convolution with other input planes is summed over them, or left as it is."""
    theirs, ours = source.state_dict(), target.state_dict()
    theirs = {key: value for key, value in theirs.items() if key in ours}
    if not same_classes:
        theirs = {key: value for key, value in theirs.items() if ".classify." not in f".{key}" and "gates." not in key}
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
    if not same_classes:
        log.info("Loaded the encoder from %s. Its classes differ, so the head's class layer is reset.", name)
    else:
        log.info("Starting from %s (%d of %d tensors).", name, len(fitting), len(ours))
