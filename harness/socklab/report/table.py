"""A table, rendered for a terminal, as Markdown or as HTML. No cell is ever interpreted as markup."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import takewhile, zip_longest
from typing import Literal

from rich.cells import cell_len, chop_cells

#: The width of piped output, and the most that is used of a terminal.
WIDTH = 100
_LEAST_WIDTH = 40
_NARROWEST_TEXT = 18
_LEAST_ROOM = 10  # for text that cannot go into another block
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
    keys: int = 1
    """How many of the first columns it takes to name a row."""

    def terminal(self, width: int | None = None) -> str:
        """Plain text. Columns that do not fit go into further blocks, which repeat the keys."""
        width = width or terminal_width()
        blocks = ["\n".join(_draw(self, block, width)) for block in _blocks(self, width)]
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
    marks = r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]\s|(?<=^\d)[.)]\s"
    links = r":(?=//)|(?<=[wW]{3})\."  # GitHub links a bare address that has a scheme or begins with "www."
    return re.sub(f"{marks}|{links}", r"\\\g<0>", printable(text))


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


def _blocks(table: Table, width: int) -> Iterator[dict[int, int]]:
    """The width of each column of each block, by its place in the table. Only text is ever narrowed."""
    columns, widths, keys = table.columns, _natural_widths(table), range(table.keys)
    least = [min(w, _NARROWEST_TEXT) if c.text else w for c, w in zip(columns, widths, strict=True)]
    groups = [[*keys]]
    for place in range(table.keys, len(columns)):
        joined = takewhile(lambda p: columns[p].joined, range(place + 1, len(columns)))
        needed = sum(least[p] + _GAP for p in [*groups[-1], *joined]) + least[place]
        if needed > width and len(groups[-1]) > table.keys:
            groups.append([*keys])
        groups[-1].append(place)
    for group in groups:
        block = {place: widths[place] for place in group}
        for _ in range(sum(block.values()) + _GAP * (len(block) - 1) - width):
            wide = [place for place in group if block[place] > least[place]]
            if wide := wide or [place for place in keys if block[place] > _LEAST_ROOM]:
                block[max(wide, key=block.__getitem__)] -= 1
        yield block


def _draw(table: Table, block: dict[int, int], width: int) -> Iterator[str]:
    """rich's tables would take seconds for 1,000 cases."""
    widths, left = list(block.values()), [table.columns[place].text for place in block]
    headings = [_heading(table.columns[place]) for place in block]
    height = max(map(len, headings))
    head = [[*[""] * (height - len(own)), *own, "-" * w] for own, w in zip(headings, widths, strict=True)]
    yield from _side_by_side(head, widths, left)
    for row in table.rows:
        texts = [text_of(row[place]) for place in block if place < len(row)]
        if table.keys not in block and len(block) > table.keys and not any(texts[table.keys :]):
            continue  # the row has nothing to add in this further block
        room, aligned = widths, left
        if len(row) < len(table.columns):  # the last cell spans the rest of the line
            room, aligned = widths[: len(texts) - 1], [*left[: len(texts) - 1], True]
            room.append(max(width - sum(room) - _GAP * len(room), _LEAST_ROOM))
        cells = [wrap(text, own, "  ") for text, own in zip(texts, room, strict=True)]
        yield from _side_by_side(cells, room, aligned)


def _side_by_side(cells: list[list[str]], widths: list[int], left: list[bool]) -> Iterator[str]:
    """Joins the lines of one row's cells, which fit their widths."""
    for texts in zip_longest(*cells, fillvalue=""):
        parts = []
        for text, width, is_text in zip(texts, widths, left, strict=True):
            pad = " " * (width - cell_len(text))
            parts.append(text + pad if is_text else pad + text)
        yield (" " * _GAP).join(parts).rstrip()
