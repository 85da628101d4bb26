"""The lines of a class list, as people type them and as spreadsheets and labelling tools save them."""

import csv
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from nightseg.errors import NightsegError
from nightseg.files import read_text

Colour = tuple[int, int, int]

MAX_BYTES = 1_000_000
MAX_LINES = 10_000
MAX_NAME_LENGTH = 200

# Repeats are bounded in the patterns that are searched for, which keeps each search linear.
_HEX = r"#[0-9a-fA-F]{6}\b"
_GAP = r"[ ,;:=|]{1,6}"
_RGB = r"""["']?(?:rgb)?[(\[]? ?\d{1,9}[ ,;]{1,3}\d{1,9}[ ,;]{1,3}\d{1,9}(?!\d) ?[)\]]?["']?"""
_NUMBER = r"""(?P<quote>["']?)(?P<value>-?\d{1,9})(?:\.0)?(?P=quote)"""
_BLANK_OR_COMMENT = re.compile(rf"$|(?!{_HEX}.)#|```")
_QUOTED_OR_COMMENT = re.compile(rf""""[^"]*"|(?P<comment>(?<![^\s,;])(?:(?!{_HEX})#|//))""")
_COLOUR_PATTERNS = (
    re.compile(rf"""(?:^|{_GAP})["']?(?P<colour>{_HEX})["']?"""),
    re.compile(rf"{_GAP}(?P<colour>{_RGB})$"),
    re.compile(rf"^(?:\d{{1,9}}{_GAP})?(?P<colour>{_RGB})(?=[ ,;:=|])"),
)
_NUMBER_FIRST = re.compile(rf"^{_NUMBER}(?:(?P<mark> ?(?:[,;:|]|=>?|->) ?|[.)] | [-–] )|[ .)-](?=\D)| )(?=.)")
_NUMBER_LAST = re.compile(rf"(?<=.)(?:(?P<mark> ?(?:[,;:|]|=>?|->) ?| [-–] )| )\(?{_NUMBER}\)?$")
_LIST_OPENING = re.compile(r"(?:\w{1,20} ?[:=] ?)?[\[{]")
_LABELMAP_LINE = re.compile(r"(?P<name>.+?):(?P<colour>\d{1,9}, ?\d{1,9}, ?\d{1,9})(?::[^:]*:[^:]*)?")

# Column headings, in lower case and without separators.
_NAME_HEADING = re.compile(
    r"(class|label|category|object)?names?|class(es)?|labels?|categor(y|ies)|klassen?|classe|clases?|nom(e|bre)?"
)
_VALUE_HEADING = re.compile(r"(class|label|category|train|pixel|mask)?(ids?|index|idx|value|number|no|nr)|pixel")
_COLOUR_HEADING = re.compile(r"(colou?r|rgb|hex){1,2}(code|value)?")
_CHANNEL_HEADINGS = (("r", "g", "b"), ("red", "green", "blue"))
_TITLE = re.compile(r".*\b(classes|labels|categories|class (list|names))\b.*|[^:]*:|names? ?[:=].*", re.IGNORECASE)


@dataclass(frozen=True)
class ClassLine:
    """`number` is the line's in its file. `value` is what the masks hold for the class, if the line says."""

    number: int
    name: str
    value: int | None = None
    colour: Colour | None = None


def read_class_lines(path: Path) -> list[ClassLine]:
    """The lines that name classes, without headings, comments, quotes and bullets."""
    lines = _lines_with_content(path)
    if path.name.casefold() == "labelmap.txt" and any(_LABELMAP_LINE.fullmatch(line.name[:1000]) for line in lines):
        found = [_from_labelmap(path, line) for line in lines]
    else:
        lines = _unwrap_list([line for line in map(_without_comment, lines) if _has_content(line.name)])
        found = _parse(path, _within_limit(path, lines))
    for line in found:
        if not line.name or len(line.name) > MAX_NAME_LENGTH:
            raise line_error(path, line, f"a class needs a name of 1 to {MAX_NAME_LENGTH} characters.")
    return found


def line_error(path: Path, line: ClassLine, problem: str) -> NightsegError:
    shown = line.name if len(line.name) <= 60 else f"{line.name[:60]}…"
    return NightsegError(f"{path}, line {line.number} ('{shown}'): {problem}")


def _lines_with_content(path: Path) -> list[ClassLine]:
    text = unicodedata.normalize("NFC", read_text(path, MAX_BYTES))
    text = re.sub(r"[^\S\t\n]+", " ", re.sub("[\u200b\ufeff\x1a]", "", text))
    if control := re.search(r"[\x00-\x08\x0e-\x1f]", text):
        number = text.count("\n", 0, control.start()) + 1
        raise NightsegError(f"{path}, line {number} is not plain text. Save the list as text, with one name a line.")
    numbered = enumerate(text.split("\n"), 1)
    return _within_limit(
        path,
        [ClassLine(number, line.strip(" ")) for number, line in numbered if not _BLANK_OR_COMMENT.match(line.strip())],
    )


def _within_limit(path: Path, lines: list[ClassLine]) -> list[ClassLine]:
    if len(lines) > MAX_LINES:
        raise NightsegError(f"{path} is over the limit of {MAX_LINES:,} classes.")
    return lines


def _without_comment(line: ClassLine) -> ClassLine:
    text = line.name.replace("“", '"').replace("”", '"')
    end = next((match.start() for match in _QUOTED_OR_COMMENT.finditer(text) if match["comment"]), None)
    return replace(line, name=text[:end].strip(" "))


def _has_content(text: str) -> bool:
    """Not an empty spreadsheet row, a rule under a heading, or Excel's line that names the separator."""
    core = re.sub(r"""[\s,;:|"]""", "", text)
    return not re.fullmatch(r"|[-=]{3,}|sep=", core)


def _unwrap_list(lines: list[ClassLine]) -> list[ClassLine]:
    """Take off the brackets of a list pasted from code, and split a list that is all on one line."""
    opening = _LIST_OPENING.match(lines[0].name) if lines and lines[-1].name.endswith(("]", "}")) else None
    if opening and (len(lines) == 1 or not re.search(r"[\]}]", lines[0].name)):
        lines = [replace(lines[0], name=lines[0].name[opening.end() :]), *lines[1:]]
        lines[-1] = replace(lines[-1], name=lines[-1].name[:-1])
        return [cell for line in lines if _has_content(line.name) for cell in _split(line)]
    return _split(lines[0]) if len(lines) == 1 else lines


def _split(line: ClassLine) -> list[ClassLine]:
    cells = [cell.strip() for cell in re.findall(r"""(?:"[^"]*"|[^,;\t])+""", line.name) if cell.strip()]
    return [line] if any(map(_is_number, cells)) else [replace(line, name=cell) for cell in cells]


def _parse(path: Path, lines: list[ClassLine]) -> list[ClassLine]:
    # A title may stand above a row of headings.
    for position, line in enumerate(lines[:5]):
        separator = next((mark for mark in "\t;,|" if mark in line.name), ",")
        headings = [_heading(cell) for cell in _cells(path, line, separator)]
        if any(map(_is_number, headings)) or re.search(_HEX, line.name):
            break
        if sum(map(bool, headings)) > 1 and any(map(_NAME_HEADING.fullmatch, headings)):
            return _from_table(path, line, headings, lines[position + 1 :], separator)
        if position == 0 and _is_heading_line(line.name):
            return _from_free_lines(path, lines[1:])
        if line.name.casefold() in ("name", "class"):
            raise line_error(
                path, line, "is this a heading? Remove the lines above it, or put a class's name in quotes."
            )
    if len(lines) > 1 and (
        (_TITLE.fullmatch(lines[0].name[:100]) and not re.search(r"""["'\d]""", lines[0].name[0]))
        or (_is_number(lines[0].name) and not any(_is_number(line.name) for line in lines[1:]))
    ):
        raise line_error(path, lines[0], "is this a title or a class? Put # before a title, or a name in quotes.")
    return _from_free_lines(path, lines)


def _heading(cell: str) -> str:
    return re.sub(r"""[\s_:.,;|()"'-]""", "", cell.casefold())


def _is_heading_line(text: str) -> bool:
    """One heading, or several with only spaces between them."""
    words = [_heading(word) for word in text.casefold().replace("r g b", "rgb").split()]
    kinds = (_NAME_HEADING, _VALUE_HEADING, _COLOUR_HEADING)
    known = all(word != "no" and any(kind.fullmatch(word) for kind in kinds) for word in words)
    return bool(_NAME_HEADING.fullmatch(_heading(text))) or (known and any(map(_NAME_HEADING.fullmatch, words)))


def _cells(path: Path, line: ClassLine, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line.name], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        raise line_error(path, line, "the line is far too long for a class.") from None


def _from_table(
    path: Path, header: ClassLine, headings: list[str], lines: list[ClassLine], separator: str
) -> list[ClassLine]:
    width = max(column for column, heading in enumerate(headings) if heading) + 1
    if width > 50:
        raise line_error(path, header, "the table is over the limit of 50 columns.")
    rows = []
    for line in lines:
        cells = _cells(path, line, separator) + [""] * width
        rows.append([*cells[: width - 1], ", ".join(filter(None, cells[width - 1 :]))])  # a last cell may hold commas
    columns = [(heading, [row[column] for row in rows]) for column, heading in enumerate(headings[:width])]

    named = [column for column in columns if _NAME_HEADING.fullmatch(column[0])]
    name_column = min(named, key=lambda column: (all(map(_is_number, column[1])), "name" not in column[0]))
    by_heading = dict(columns)
    channels = next((trio for trio in _CHANNEL_HEADINGS if set(trio) <= by_heading.keys()), ())
    colours = next(
        (cells for heading, cells in columns if _COLOUR_HEADING.fullmatch(heading)),
        [" ".join(parts) for parts in zip(*(by_heading[channel] for channel in channels), strict=True)],
    )
    others = [column for column in columns if column is not name_column and column[0] not in channels]
    values = _value_column(path, header, others)

    found = []
    for row, line in enumerate(lines):
        if values and not _is_number(values[row]):
            raise line_error(path, line, f"'{values[row][:20]}' is not a whole number. Give the class's mask value.")
        value = int(values[row].removesuffix(".0")) if values else None
        colour = _parse_colour(path, line, colours[row]) if colours and colours[row] else None
        found.append(ClassLine(line.number, _unquoted(name_column[1][row]), value, colour))
    return found


def _value_column(path: Path, header: ClassLine, columns: list[tuple[str, list[str]]]) -> list[str]:
    """The cells that hold mask values, or none."""
    numeric = [(heading, cells) for heading, cells in columns if all(map(_is_number, cells))]
    stated = [cells for heading, cells in columns if _VALUE_HEADING.fullmatch(heading)]
    stated = stated or [cells for heading, cells in numeric if _NAME_HEADING.fullmatch(heading)]
    unexplained = not stated and any(cells != [str(row) for row in range(len(cells))] for _, cells in numeric)
    if unexplained or any(cells != stated[0] for cells in stated):
        raise line_error(path, header, "which column do the masks hold? Head it 'id', and remove the other numbers.")
    return stated[0] if stated else []


def _from_labelmap(path: Path, line: ClassLine) -> ClassLine:
    """CVAT's name:R,G,B:parts:actions, in which a name may hold anything."""
    match = _LABELMAP_LINE.fullmatch(line.name[:1000])
    if match is None:
        raise line_error(path, line, "this is not of the form name:R,G,B::")
    return ClassLine(line.number, match["name"].strip(), colour=_parse_colour(path, line, match["colour"]))


def _from_free_lines(path: Path, lines: list[ClassLine]) -> list[ClassLine]:
    lines = [_take_colour(path, line) for line in lines]
    lines = _take_values(lines, _NUMBER_FIRST) or _take_values(lines, _NUMBER_LAST) or lines
    for line in lines:
        if re.search("[,;|]", line.name) and not re.fullmatch(r""""([^"]|"")*"|'[^']*'""", line.name):
            raise line_error(path, line, "is this one class or several? Write one a line, or put the name in quotes.")
    return [replace(line, name=_unquoted(line.name)) for line in lines]


def _take_colour(path: Path, line: ClassLine) -> ClassLine:
    text = _trimmed(re.sub("^[-*•] ", "", re.sub(r" ?\t\s*", ",", line.name.strip())))
    for pattern in _COLOUR_PATTERNS:
        if match := pattern.search(text):
            before = text[: match.start("colour") if pattern is _COLOUR_PATTERNS[-1] else match.start()]
            rest = ",".join(filter(None, map(_trimmed, (before, text[match.end() :]))))
            return ClassLine(line.number, rest, colour=_parse_colour(path, line, match["colour"]))
    return replace(line, name=text)


def _take_values(lines: list[ClassLine], pattern: re.Pattern[str]) -> list[ClassLine]:
    """The lines with their numbers as values, or none if the numbers are part of names, as in '2 wheeler'."""
    matches = [pattern.search(line.name) for line in lines]
    taken = [
        replace(line, name=_trimmed(line.name[: match.start()] + line.name[match.end() :]), value=int(match["value"]))
        if match
        else line
        for line, match in zip(lines, matches, strict=True)
    ]
    numbered = [line for line in taken if line.value is not None]
    ignores = any(is_ignored(line.name) or line.value == 255 for line in numbered)
    if ignores or any(match and match["mark"] for match in matches):
        return taken
    if pattern is _NUMBER_LAST and len({line.name for line in numbered}) < len(numbered):  # lane 1, lane 2
        return []
    in_place = pattern is _NUMBER_FIRST and any(line.value == position for position, line in enumerate(taken))
    return taken if in_place or 2 * len(numbered) > len(lines) else []


def is_ignored(name: str) -> bool:
    """Whether a name stands for pixels that count for nothing."""
    return _heading(name) in ("ignore", "ignored", "ignorelabel", "ignoreindex", "void")


def _parse_colour(path: Path, line: ClassLine, text: str) -> Colour:
    digits = text.removeprefix("#")
    parts = list(bytes.fromhex(digits)) if re.fullmatch("[0-9a-fA-F]{6}", digits) else re.findall(r"\d{1,9}", text)
    if len(parts) != 3 or max(map(int, parts)) > 255:
        raise line_error(path, line, "a colour is #rrggbb, or three numbers from 0 to 255.")
    return int(parts[0]), int(parts[1]), int(parts[2])


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}(\.0)?", text))


def _trimmed(text: str) -> str:
    return text.strip(" ,;:|").removeprefix("= ")


def _unquoted(name: str) -> str:
    if len(name) > 1 and name[0] + name[-1] in ('""', "''", "‘’"):
        return name[1:-1].replace('""', '"').strip()
    return name
