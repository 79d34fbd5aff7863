"""A table of text, and its three renderings. Whatever a cell holds, it stays text in each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import takewhile
from typing import Literal

from rich.cells import cell_len, chop_cells

WIDTH = 100
_GAP = "  "
_NARROWEST_TEXT = 22

Tone = Literal["", "good", "bad", "warn", "quiet"]


@dataclass(frozen=True)
class Column:
    """`heading` may have two lines. A text column is set left, and wraps when the table is too wide."""

    heading: str
    text: bool = False
    joined: bool = False
    """Whether it means nothing apart from the column before it."""


@dataclass(frozen=True)
class Cell:
    """A cell with a tone, which HTML shows as colour. The words must say it all without."""

    text: str
    tone: Tone = ""


Rows = list[list[str | Cell]]


@dataclass
class Table:
    """A row with fewer cells than there are columns has its last cell span the rest."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str | Cell]]
    notes: list[str] = field(default_factory=list)

    def terminal(self, width: int = WIDTH) -> str:
        """Plain text no wider than `width`. Columns that do not fit go on below, led by the first again."""
        parts = [_grid(part, width) for part in self._split(width)]
        title = wrap(self.title, width) if self.title else []
        notes = [line for note in self.notes for line in wrap(note, width)]
        return "\n".join([*title, "\n\n".join(parts), *notes])

    def markdown(self, level: int = 3) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join([*cells, *[""] * (len(self.columns) - len(cells))]) + " |"

        grid = [
            line([markdown_text(column.heading) for column in self.columns]),
            line([":--" if column.text else "--:" for column in self.columns]),
            *(line([markdown_text(_text(cell)) for cell in row]) for row in self.rows),
        ]
        title = [f"{'#' * level} {markdown_text(self.title)}"] if self.title else []
        return "\n\n".join([*title, "\n".join(grid), *map(markdown_text, self.notes)])

    def html(self) -> str:
        def tag(name: str, text: str, left: bool, tone: str = "", span: int = 1) -> str:
            classes = f"{'text' if left else 'number'} {tone}".strip()
            spans = f' colspan="{span}"' if span > 1 else ""
            return f'<{name} class="{classes}"{spans}>{text}</{name}>'

        def row_html(row: Sequence[str | Cell]) -> str:
            cells = []
            for place, (cell, column) in enumerate(zip(row, self.columns, strict=False)):
                span = len(self.columns) - place if place == len(row) - 1 else 1
                tone = cell.tone if isinstance(cell, Cell) else ""
                cells.append(tag("td", escape(_text(cell)), column.text or span > 1, tone, span))
            return f"<tr>{''.join(cells)}</tr>"

        head = "".join(tag("th", "<br>".join(map(escape, _heading(c))), c.text) for c in self.columns)
        body = "\n".join(map(row_html, self.rows))
        title = f"<h3>{escape(printable(self.title))}</h3>" if self.title else ""
        notes = "".join(f'<p class="note">{escape(printable(note))}</p>' for note in self.notes)
        # The last two classes keep a notebook from reading "$x_$" as mathematics.
        return (
            f'<div class="socklab-table tex2jax_ignore mathjax_ignore">{title}<div class="scroll"><table>'
            f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>{notes}</div>"
        )

    def _split(self, width: int) -> list["Table"]:
        least = [
            min(natural, _NARROWEST_TEXT) if column.text else natural
            for column, natural in zip(self.columns, _widths(self), strict=True)
        ]
        groups: list[list[int]] = [[0]]
        for place in range(1, len(self.columns)):
            joined = takewhile(lambda p: self.columns[p].joined, range(place + 1, len(self.columns)))
            needed = sum(least[p] + len(_GAP) for p in [*groups[-1], *joined]) + least[place]
            if needed > width and len(groups[-1]) > 1:
                groups.append([0])
            groups[-1].append(place)
        return [
            Table(
                "",
                [self.columns[p] for p in group],
                [[row[p] for p in group if p < len(row)] for row in self.rows if len(row) > group[:2][-1]],
            )
            for group in groups
        ]


def printable(text: str) -> str:
    """One line, with control characters spelt out so that they cannot act on a terminal."""
    flat = re.sub(r"\s", " ", text)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in flat)


def markdown_text(text: str) -> str:
    """Escapes whatever Markdown, or the HTML and mathematics inside it, would act on."""
    marks = r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]\s|(?<=^\d)[.)]\s|:(?=//)"
    return re.sub(marks, r"\\\g<0>", printable(text))


def wrap(text: str, width: int, indent: str = "") -> list[str]:
    """Lines of at most `width` terminal cells, broken at spaces where there are any."""
    lines = [""]
    for word in printable(text).split(" "):
        for piece in chop_cells(word, width - len(indent)) or [""]:
            if lines[-1] and cell_len(lines[-1]) + 1 + cell_len(piece) > width:
                lines.append(indent + piece)
            else:
                lines[-1] += f" {piece}" if lines[-1] else piece
    return lines


def _text(cell: str | Cell) -> str:
    return printable(cell.text if isinstance(cell, Cell) else cell)


def _heading(column: Column) -> list[str]:
    return [printable(line) for line in column.heading.split("\n")]


def _widths(table: Table) -> list[int]:
    def unspanned(place: int) -> Iterable[str]:
        whole = len(table.columns)
        return (_text(row[place]) for row in table.rows if len(row) == whole or place < len(row) - 1)

    return [
        max(map(cell_len, [*_heading(column), *unspanned(place)]))
        for place, column in enumerate(table.columns)
    ]


def _grid(table: Table, width: int) -> str:
    widths = _widths(table)
    texts = [place for place, column in enumerate(table.columns) if column.text]
    while texts and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] -= 1

    def lines(cells: list[list[str]], spans: bool = False) -> Iterable[str]:
        for depth in range(max(map(len, cells))):
            padded = []
            for place, cell in enumerate(cells):
                text = cell[depth] if depth < len(cell) else ""
                room = " " * (widths[place] - cell_len(text))
                left = table.columns[place].text or (spans and place == len(cells) - 1)
                padded.append(text + room if left else room + text)
            yield _GAP.join(padded).rstrip()

    def row_lines(row: Sequence[str | Cell]) -> Iterable[str]:
        room = widths[: len(row)]
        if spans := len(row) < len(widths):
            room[-1] = width - sum(room[:-1]) - len(_GAP) * (len(row) - 1)
        cells = [_text(cell) for cell in row]
        wrapped = [[c] if cell_len(c) <= w else wrap(c, w, "  ") for c, w in zip(cells, room, strict=True)]
        return lines(wrapped, spans)

    headings = [_heading(column) for column in table.columns]
    height = max(map(len, headings))
    head = lines([[""] * (height - len(heading)) + heading for heading in headings])
    rule = _GAP.join("-" * column for column in widths)
    return "\n".join([*head, rule, *(line for row in table.rows for line in row_lines(row))])
