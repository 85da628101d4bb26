"""YAML that means what it seems to, and cannot grow without bound."""

import re
from typing import Any

import yaml

from nightseg.errors import NightsegError

MAX_YAML_BYTES = 250_000
MAX_DEPTH = 20
MAX_EXPANDED_CHARACTERS = 1_000_000

_TAG = "tag:yaml.org,2002:"
_LONGEST_NUMBER = 100


def parse_yaml(text: str, source: str) -> Any:
    """`source` names the text in messages."""
    if len(text) > MAX_YAML_BYTES:
        raise NightsegError(f"{source} is over the limit of {MAX_YAML_BYTES // 1000} kB for YAML.")
    try:
        # Editors indent with tabs, which YAML forbids.
        return yaml.load(text.expandtabs(4), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise NightsegError(f"{source}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # a control character, or an escape past Unicode
        raise NightsegError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


class _Loader(yaml.SafeLoader):
    """Checks each node as it is composed, before an alias is expanded or a key replaces another."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        # For each finished node, its characters and its levels once its aliases are expanded.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _error(f"it is nested past the limit of {MAX_DEPTH} levels", mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            if node not in self._extents:
                raise _error("an alias stands inside what it refers to", mark)
        elif isinstance(node, yaml.ScalarNode):
            _read_as_typed(node)
            self._extents[node] = len(node.value) + 1, 1
        else:
            self._measure(node)
            if isinstance(node, yaml.MappingNode):
                self._refuse_repeated_keys(node)
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, AttributeError):  # PyYAML trusts a tag such as !!int
            raise _error(f"the value is no {node.tag.removeprefix(_TAG)}", node.start_mark) from None

    def _measure(self, node: Any) -> None:
        children = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        characters = 1 + sum(self._extents[child][0] for child in children)
        levels = 1 + max((self._extents[child][1] for child in children), default=0)
        if characters > MAX_EXPANDED_CHARACTERS:
            problem = f"its aliases expand past the limit of {MAX_EXPANDED_CHARACTERS:,} characters"
            raise _error(problem, node.start_mark)
        if levels > MAX_DEPTH:
            raise _error(f"its aliases are nested past the limit of {MAX_DEPTH} levels", node.start_mark)
        self._extents[node] = characters, levels

    def _refuse_repeated_keys(self, node: yaml.MappingNode) -> None:
        lines: dict[object, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                value = self.construct_object(key)
                # 1 and "1" name one class, and 1 and 1.0 are one key to Python.
                forms = (str(value), value) if isinstance(value, int | float) else (str(value),)
                if first := next((lines[form] for form in forms if form in lines), None):
                    problem = f"the key '{key.value}' is given twice, first on line {first}. Keep one"
                    raise _error(problem, key.start_mark)
                lines |= dict.fromkeys(forms, key.start_mark.line + 1)


def _read_as_typed(node: yaml.ScalarNode) -> None:
    """Undo YAML 1.1's surprises: 1:30 is not 90, 010 is not 8, and a date is text."""
    kind = node.tag.removeprefix(_TAG)
    odd_number = kind in ("int", "float") and (":" in node.value or len(node.value) > _LONGEST_NUMBER)
    if odd_number or kind in ("timestamp", "value"):
        node.tag = f"{_TAG}str"
    elif kind == "int":
        node.value = re.sub(r"^([-+]?)0+(?=[0-9])", r"\1", node.value)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
