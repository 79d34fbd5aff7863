"""A table, rendered for a terminal, as Markdown or as HTML. No cell is ever interpreted as markup."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import groupby, takewhile
from typing import Literal

from rich.cells import cell_len, chop_cells

#: The width of piped output, and the most that is used of a terminal.
WIDTH = 100
_LEAST_WIDTH = 40
_NARROWEST_TEXT = 18
_NARROWEST_SPAN = 12
_GAP = 2
_WORD = re.compile(r" *[^ ]+ *")
_MOST_OPEN_NOTES = 4

Tone = Literal["", "good", "bad", "warn", "quiet"]

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("ok", "better", "met"), "good"),
    **dict.fromkeys(("failed", "worse", "broken"), "bad"),
    "degraded": "warn",
}


@dataclass(frozen=True)
class Column:
    """`heading` may have two lines. A text column is aligned left and may wrap; numbers never wrap."""

    heading: str
    text: bool = False
    joined: bool = False
    """Whether it stays beside the column before it when a table is split."""


@dataclass(frozen=True)
class Cell:
    """A cell with a tone, which HTML shows as colour. The text must be clear without the colour."""

    text: str
    tone: Tone = ""


Row = Sequence[str | Cell]
Rows = list[Row]


def outcome_cell(word: str) -> Cell:
    """A trial's status, a verdict or a budget's outcome, in its colour."""
    return Cell(word, _TONES.get(word, "quiet"))


def text_columns(*headings: str) -> list[Column]:
    return [Column(heading, text=True) for heading in headings]


@dataclass
class Table:
    """A row with fewer cells than there are columns has its last cell span the rest."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    notes: list[str] = field(default_factory=list)

    def terminal(self, width: int | None = None) -> str:
        """Plain text. Columns that do not fit go into further blocks, which repeat the first column."""
        width = width or terminal_width()
        widths = _natural_widths(self)
        blocks = ["\n".join(_draw(self, block, width)) for block in _blocks(self.columns, widths, width)]
        title = wrap(self.title, width) if self.title else []
        notes = [line for note in self.notes for line in wrap(note, width)]
        return "\n".join([*title, "\n\n".join(blocks), *notes])

    def markdown(self, level: int = 3) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join([*cells, *[""] * (len(self.columns) - len(cells))]) + " |"

        grid = [
            line([markdown_text(column.heading) for column in self.columns]),
            line([":--" if column.text else "--:" for column in self.columns]),
            *(line([markdown_text(text_of(cell)) for cell in row]) for row in self.rows),
        ]
        title = [f"{'#' * level} {markdown_text(self.title)}"] if self.title else []
        return "\n\n".join([*title, "\n".join(grid), *map(markdown_text, self.notes)])

    def html(self) -> str:
        def tag(name: str, text: str, left: bool, tone: str = "", span: int = 1) -> str:
            classes = f"{'text' if left else 'number'} {tone}".strip()
            spans = f' colspan="{span}"' if span > 1 else ""
            return f'<{name} class="{classes}"{spans}>{text}</{name}>'

        def row_html(row: Row) -> str:
            cells = []
            for place, (cell, column) in enumerate(zip(row, self.columns, strict=False)):
                span = len(self.columns) - place if place == len(row) - 1 else 1
                tone = cell.tone if isinstance(cell, Cell) else ""
                cells.append(tag("td", escape(text_of(cell)), column.text or span > 1, tone, span))
            return f"<tr>{''.join(cells)}</tr>"

        head = "".join(tag("th", "<br>".join(map(escape, _heading(c))), c.text) for c in self.columns)
        body = "\n".join(map(row_html, self.rows))
        title = f"<h3>{escape(printable(self.title))}</h3>" if self.title else ""
        notes = "".join(f'<p class="note">{escape(printable(note))}</p>' for note in self.notes)
        if len(self.notes) > _MOST_OPEN_NOTES:
            notes = f'<details class="notes"><summary>Notes ({len(self.notes):,})</summary>{notes}</details>'
        # The last two classes keep a notebook from reading "$x_$" as mathematics.
        return (
            f'<div class="socklab-table tex2jax_ignore mathjax_ignore">{title}<div class="scroll"><table>'
            f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>{notes}</div>"
        )


def printable(text: str) -> str:
    """One line, with control characters escaped so that they cannot act on a terminal."""
    if text.isprintable():
        return text
    flat = re.sub(r"\s", " ", text)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in flat)


def markdown_text(text: str) -> str:
    """Escapes whatever Markdown, or the HTML and mathematics inside it, would act on."""
    marks = r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]\s|(?<=^\d)[.)]\s|:(?=//)"
    return re.sub(marks, r"\\\g<0>", printable(text))


def text_of(cell: str | Cell) -> str:
    return printable(cell.text if isinstance(cell, Cell) else cell)


def terminal_width() -> int:
    if not (sys.stdout and sys.stdout.isatty()):
        return WIDTH
    return max(_LEAST_WIDTH, min(shutil.get_terminal_size((WIDTH, 0)).columns, WIDTH))


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Lines of at most `width` terminal cells. Each line after the first starts with `indent`."""
    text = printable(text)
    if cell_len(text) <= width:
        return [text]
    lines, room = [""], width - len(indent)
    for word in _WORD.findall(text):
        if cell_len(lines[-1] + word.rstrip()) <= room:
            lines[-1] += word
        else:
            *whole, last = chop_cells(word.rstrip(), room) or [""]
            lines[-1:] = [*filter(None, lines[-1:]), *whole, last + word[len(word.rstrip()) :]]
    first, *rest = (line.rstrip() for line in lines)
    return [first, *(indent + line for line in rest)]


def paragraph(sentences: Iterable[str]) -> str:
    """For a terminal. Each sentence starts a line."""
    return "\n".join(line for sentence in sentences for line in wrap(sentence, terminal_width()))


def _heading(column: Column) -> list[str]:
    return [printable(line) for line in column.heading.split("\n")]


def _natural_widths(table: Table) -> list[int]:
    """The width of each column if nothing wraps. A cell that spans several columns does not count."""
    whole = len(table.columns)
    rows = [row if len(row) == whole else row[:-1] for row in table.rows]
    return [
        max(map(cell_len, [*_heading(column), *(text_of(row[place]) for row in rows if place < len(row))]))
        for place, column in enumerate(table.columns)
    ]


def _blocks(columns: Sequence[Column], widths: list[int], width: int) -> Iterator[dict[int, int]]:
    """The width of each column of each block, by its place in the table. Only text is ever narrowed."""
    least = [min(w, _NARROWEST_TEXT) if c.text else w for c, w in zip(columns, widths, strict=True)]
    groups = [[0]]
    for place in range(1, len(columns)):
        joined = takewhile(lambda p: columns[p].joined, range(place + 1, len(columns)))
        needed = sum(least[p] + _GAP for p in [*groups[-1], *joined]) + least[place]
        if needed > width and len(groups[-1]) > 1:
            groups.append([0])
        groups[-1].append(place)
    for group in groups:
        block = {place: widths[place] for place in group}
        for _ in range(sum(block.values()) + _GAP * (len(block) - 1) - width):
            if wide := [place for place in group if block[place] > least[place]]:
                block[max(wide, key=block.__getitem__)] -= 1
        yield block


def _draw(table: Table, block: dict[int, int], width: int) -> Iterator[str]:
    widths, left = list(block.values()), [table.columns[place].text for place in block]
    headings = [_heading(table.columns[place]) for place in block]
    height = max(map(len, headings))
    head = [[*[""] * (height - len(own)), *own, "-" * w] for own, w in zip(headings, widths, strict=True)]
    yield from _grid(head, widths, left)
    for length, rows in groupby(table.rows, len):
        places = [place for place in block if place < length]
        cells = ([row[place] for place in places] for row in rows)
        if length == len(table.columns):
            yield from _grid(_lines_by_column(cells, widths), widths, left)
        elif len(places) > 1:  # the last cell spans columns, so these rows get a grid of their own
            room = widths[: len(places) - 1]
            room.append(max(width - sum(room) - _GAP * len(room), _NARROWEST_SPAN))
            yield from _grid(_lines_by_column(cells, room), room, [*left[: len(places) - 1], True])


def _lines_by_column(rows: Iterable[Row], widths: list[int]) -> list[list[str]]:
    columns: list[list[str]] = [[] for _ in widths]
    for row in rows:
        cells = [wrap(text_of(cell), width, "  ") for cell, width in zip(row, widths, strict=True)]
        height = max(map(len, cells))
        for column, lines in zip(columns, cells, strict=True):
            column += lines + [""] * (height - len(lines))
    return columns


def _grid(columns: list[list[str]], widths: list[int], left: list[bool]) -> list[str]:
    """Joins the lines of the columns, which fit their widths. rich's tables take seconds for 1,000 cases."""
    padded = []
    for lines, width, is_text in zip(columns, widths, left, strict=True):
        pads = [" " * (width - cell_len(line)) for line in lines]
        padded.append([line + pad if is_text else pad + line for line, pad in zip(lines, pads, strict=True)])
    return [(" " * _GAP).join(cells).rstrip() for cells in zip(*padded, strict=True)]
