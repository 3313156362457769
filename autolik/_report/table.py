"""Tables that read well both in a terminal and in a notebook."""

import operator
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, Self


class Table(str):
    """Text, which a notebook shows as HTML."""

    _html: str

    @classmethod
    def of(cls, title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], notes: Sequence[str] = ()) -> Self:
        cells = [list(header), *([_cell(value) for value in row] for row in rows)]
        is_text = [isinstance(value, str) for value in (rows[0] if rows else header)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.ljust if text else str.rjust for text in is_text]
        lines = ["  ".join(map(operator.call, pads, row, widths, strict=False)).rstrip() for row in cells]
        table = cls("\n".join([title, "", *lines, *([""] if notes else []), *notes]))

        def line(row: Sequence[str], tag: str) -> str:
            sides = ("left" if text else "right" for text in is_text)
            parts = (f'<{tag} style="text-align: {s}">{escape(c)}</{tag}>' for c, s in zip(row, sides, strict=True))
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line(row, "td") for row in cells[1:])
        table._html = (
            f"<p><strong>{escape(title)}</strong></p><table><thead>{line(cells[0], 'th')}</thead>"
            f"<tbody>{body}</tbody></table>{''.join(f'<p>{escape(note)}</p>' for note in notes)}"
        )
        return table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Summarised:
    """Shows as its summary."""

    summary: Callable[[], Table]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Measured(float):
    """A number that is shown with enough digits to tell it from its neighbours at the given distance."""

    digits: int

    def __new__(cls, value: float, error: float) -> Self:
        number = super().__new__(cls, value)
        ratio = abs(value) / error if error > 0 else 0
        number.digits = min(15, max(6, len(str(int(ratio))) + 2)) if ratio < 1e20 else 6
        return number


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else repr(value)[1:-1]
    return f"{value:,}" if isinstance(value, int) else f"{value:.{getattr(value, 'digits', 4)}g}"
