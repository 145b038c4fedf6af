"""Shell globs over tensor names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from jobs.spec.base import suggest
from jobs.spec.errors import SpecError


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def select(names: Collection[str], patterns: Collection[str], field: str, noun: str) -> list[str]:
    """The names that match. A pattern that matches none is most likely a typo, so it is refused."""
    for position, pattern in enumerate(patterns):
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SpecError(
                f"{field}[{position}]",
                f"{pattern!r} matches no {noun}; {suggest(pattern, list(names))}",
            )
    return [name for name in names if matches(name, patterns)]
