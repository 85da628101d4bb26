"""The list of built-in recipes."""

from nightseg.training.settings import built_in_recipes


def recipes() -> dict[str, str]:
    """The built-in recipes' names, each with a line about it: the everyday ones first, then the papers'."""
    return {name: content["about"] for name, content in built_in_recipes().items()}
