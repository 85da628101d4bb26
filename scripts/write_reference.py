"""Write docs/reference from the source: the commands' help, the public docstrings, and the recipe keys' docstrings.

python scripts/write_reference.py

The pages are committed, so that they can be read without building the site. A test fails when they are out of date.
"""

import json
import typing
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import griffe
import msgspec
import typer

import nightseg
from nightseg.cli.commands import app
from nightseg.extras import NEEDED_EXTRAS
from nightseg.training.recipe import Recipe

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- Written from the source by scripts/write_reference.py. Edit the source, then run `make docs`. -->"
PAPERS_MARK = "Papers: "

# Classes and type names that the public signatures lead to.
RELATED_CLASSES = ("training.start.Options", "evaluation.metrics.Score", "data.survey.Survey")
TYPE_NAMES = (
    "files.PathLike",
    "predict.load.ModelLike",
    "predict.sizing.SizeLike",
    "data.pictures.Picture",
    "data.class_groups.ClassesLike",
    "data.matching.ClassMap",
    "training.start.Data",
)
# Methods that only nightseg's own modules call.
INTERNAL = ("read", "checked", "predict", "predict_tagged", "ignore", "draw")


@cache
def source() -> Any:
    return griffe.load("nightseg", search_paths=[ROOT / "src"], allow_inspection=False)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A cell's pipes are escaped in a way that Git hosts and the site both read."""

    def cell(text: str) -> str:
        parts = " ".join(text.split()).split("`")
        parts[1::2] = (f"<code>{code}</code>" if "|" in code else f"`{code}`" for code in parts[1::2])
        return "".join(parts).replace("|", "&#124;")

    lines = [f"| {' | '.join(map(cell, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def needed_extra(name: str) -> str:
    extra = NEEDED_EXTRAS.get(name)
    return f"\n\nIt needs the [`{extra}` extra](../deploying.md#installs)." if extra else ""


def commands_page() -> Iterator[str]:
    commands: Any = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    yield "# Commands"
    yield "`nightseg COMMAND --help` prints the same. Each command is a [Python function](python.md) of the same name."
    yield table(["command", "job"], ([f"[`{name}`](#{name})", command.help] for name, command in commands.items()))
    yield (
        "The exit status is 0 when done, 2 on wrong usage and 1 otherwise, with one plain message. "
        "`NIGHTSEG_DEBUG=1` shows tracebacks."
    )
    for name, command in commands.items():
        yield f"## {name}"
        yield command.help + needed_extra(name)
        needed = [one for one in command.params if one.required or one.param_type_name == "argument"]
        needed.sort(key=lambda one: one.param_type_name)
        options = ["[OPTIONS]"] if len(needed) < len(command.params) else []
        yield f"```text\n{' '.join(['nightseg', name, *map(spelling, needed), *options])}\n```"
        if command.params:
            ordered = [*needed, *(one for one in command.params if one not in needed)]
            rows = ([f"`{spelling(one)}`", default_of(one), one.help] for one in ordered)
            yield table(["argument", "default", "meaning"], rows)


def spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar
    if parameter.is_flag:
        return ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"{parameter.opts[0]} {parameter.metavar or 'N'}"


def default_of(parameter: Any) -> str:
    if parameter.default is True:
        return "on"
    return "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"


def python_page() -> Iterator[str]:
    public = [source()[name] for name in sorted(nightseg.__all__, key=lambda name: (name != "load", name))]
    yield "# Python API"
    yield (
        "Everything under `nightseg`. [Using nightseg from Python](../python.md) has examples. A function that is "
        "also a [command](commands.md) takes its options as keyword arguments."
    )
    yield "## Functions"
    for function in (one for one in public if one.is_function):
        yield from describe_function(f"### {function.name}", function)
    yield "## Classes"
    for kind in (*(one for one in public if one.is_class), *(source()[path] for path in RELATED_CLASSES)):
        yield from describe_class(kind)
    yield "## Type names"
    yield table(["name", "stands for"], ([f"`{source()[one].name}`", f"`{source()[one].value}`"] for one in TYPE_NAMES))


def describe_function(heading: str, function: Any) -> Iterator[str]:
    yield heading
    yield f"```text\n{signature(function.name, function)}\n```"
    yield function.docstring.value + ("" if function.parent.is_class else needed_extra(function.name))


def describe_class(kind: Any) -> Iterator[str]:
    yield f"### {kind.name}"
    if kind.name in NEEDED_EXTRAS:  # users make it themselves
        yield f"```text\n{signature(kind.name, kind['__init__'])}\n```"
    yield kind.docstring.value + needed_extra(kind.name)
    members = [
        member
        for name, member in kind.members.items()
        if not name.startswith("_") and name not in INTERNAL and (member.docstring or kind.name == "Options")
    ]
    if rows := [
        [f"`{one.name}`", f"`{one.annotation}`", one.docstring.value if one.docstring else ""]
        for one in members
        if one.is_attribute
    ]:
        columns = 3 if any(row[2] for row in rows) else 2
        yield table(["name", "type", "meaning"][:columns], (row[:columns] for row in rows))
    for method in (one for one in members if one.is_function):
        yield from describe_function(f"#### {kind.name}.{method.name}", method)


def signature(name: str, function: Any) -> str:
    kinds, parts = griffe.ParameterKind, []
    for one in (one for one in function.parameters if one.name != "self"):
        if one.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(one.kind, "")
        default = "" if stars or one.default is None else f" = {default_value(function, one.default)}"
        parts.append(f"{stars}{one.name}: {one.annotation}{default}")
    result = "" if function.name == "__init__" else f" -> {function.returns}"
    line = f"{name}({', '.join(parts)}){result}"
    return line if len(line) <= 100 else f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"


def default_value(function: Any, default: Any) -> Any:
    """A named constant is shown by its value."""
    return function.module[default.name].value if isinstance(default, griffe.ExprName) else default


def recipe_keys(section: Any = Recipe, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each key with its default and its explanation, which is empty if the source gives none."""
    documented = source()[f"{section.__module__.removeprefix('nightseg.')}.{section.__name__}"]
    for field in msgspec.structs.fields(section):
        key = prefix + field.name
        if isinstance(field.default, msgspec.Struct):
            yield from recipe_keys(field.type, f"{key}.")
            continue
        default = {} if field.default_factory is dict else field.default
        shown = "" if field.required else default if isinstance(default, str) else json.dumps(default)
        docstring = documented[field.name].docstring
        choices = typing.get_args(field.type) if typing.get_origin(field.type) is typing.Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        yield key, shown, docstring.value + listed if docstring else ""
        entry = next(iter(typing.get_args(field.type)), None)
        if isinstance(entry, type) and issubclass(entry, msgspec.Struct) and entry is not section:
            yield from recipe_keys(entry, f"{key}[].")


def recipes_page() -> Iterator[str]:
    def keys_table(keys: Iterable[tuple[str, str, str]]) -> str:
        rows = ([f"`{key}`", default and f"`{default}`", text] for key, default, text in keys)
        return table(["key", "default", "meaning"], rows)

    keys = list(recipe_keys())
    everyday = [entry for entry in keys if PAPERS_MARK not in entry[2]]
    sections = {one.name: one.type for one in msgspec.structs.fields(Recipe) if isinstance(one.default, msgspec.Struct)}
    yield "# Recipe keys"
    yield (
        "Set a key with `--set KEY=VALUE`, or in a [recipe file](../training.md#recipes). The defaults here are those "
        "of the recipe `default`. The [built-in recipes](#built-in-recipes) change some, and a run's `recipe.yaml` "
        "lists the values that it used. `[]` marks the keys of a list's entries."
    )
    yield "## The run"
    yield keys_table(entry for entry in everyday if entry[0].partition(".")[0] not in sections)
    for name, kind in sections.items():
        if own := [entry for entry in everyday if entry[0].startswith(f"{name}.")]:
            yield from (f"## {name}", kind.__doc__, keys_table(own))
    yield "## For the papers' systems"
    yield "Only [those systems](../papers.md) and the [studies](../studies.md) need these."
    marked = [(key, default, text.removeprefix(PAPERS_MARK)) for key, default, text in keys if PAPERS_MARK in text]
    yield keys_table((key, default, text[0].upper() + text[1:]) for key, default, text in marked)
    yield "## Built-in recipes"
    yield table(["name", "what it is"], ([f"`{name}`", about] for name, about in nightseg.recipes().items()))


def pages() -> dict[Path, str]:
    parts = {"commands": commands_page(), "python": python_page(), "recipes": recipes_page()}
    return {ROOT / f"docs/reference/{name}.md": "\n\n".join([NOTICE, *own]) + "\n" for name, own in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
