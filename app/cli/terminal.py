"""Output. Results go to stdout and all else to stderr; users' text cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum

# Control characters, the marks that reorder or break a line, and what UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitCode(IntEnum):
    ERROR = 1
    USAGE = 2
    JOB_FAILED = 3
    JOB_CANCELLED = 4
    UNREACHABLE = 5


class CommandError(Exception):
    """The command cannot do as asked; the message is for its user."""


def printable(text: str) -> str:
    """One line, with what is not text spelt out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str) -> None:
    print(printable(line), flush=True)


def note(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)


def say_json(document: object) -> None:
    print(json.dumps(document), flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned, and never cut or wrapped, so that ids can be copied and lines searched."""
    from rich.cells import cell_len, set_cell_size

    table = [
        ["-" if cell is None else printable(str(cell)).replace("\t", " ") for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say("  ".join(map(set_cell_size, row, widths)).rstrip())


def number(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"
