"""What a model's terms allow. A card holds the terms of everything that the model learnt from, one to a line."""

import logging
import re

from nightseg.card import Card

log = logging.getLogger(__name__)

# The line that `open` passes on to every model made from it.
OPEN_TERMS = "Rendered streets: made by nightseg's generator from procedural assets; MIT."
_NON_COMMERCIAL = re.compile(r"non[- ]?commercial|not[- ]for[- ]profit|\bby[- ]nc\b", re.IGNORECASE)


def is_non_commercial(card: Card) -> bool:
    """Whether any line rules out commercial use, in words or by a Creative Commons NC licence."""
    return bool(_NON_COMMERCIAL.search(card.terms))


def is_open(card: Card) -> bool:
    """Whether the model is `open` or comes from it, and has inherited nothing non-commercial."""
    return OPEN_TERMS in card.terms.splitlines() and not is_non_commercial(card)


def mention_terms(card: Card) -> None:
    if is_non_commercial(card):
        log.info("This model is for non-commercial use only. For commercial use there is --model open.")
