"""How to read an upload, and the messages between the service and its converter process."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from jobs.spec.base import Count, Index, Text, refuse

Format = Literal[
    "npz", "csv", "tsv", "parquet", "idx", "text", "images", "clips", "audio", "zip", "tar"
]

_CELLS = {"missing", "categorical", "spellings"}
_DELIMITED = {*_CELLS, "encoding", "delimiter", "decimal", "header_line", "last_line"}
_ARCHIVE = {"include", "encoding"}
_PICTURES = {*_ARCHIVE, "height", "width", "channels"}
OPTIONS_OF: dict[Format, set[str]] = {
    "npz": _ARCHIVE,
    "idx": _ARCHIVE,
    "csv": _DELIMITED,
    "tsv": _DELIMITED,
    "parquet": _CELLS,
    "text": {"encoding"},
    "images": _PICTURES,
    "clips": _PICTURES,
    "audio": {*_ARCHIVE, "sample_rate"},
    "zip": {*_PICTURES, "sample_rate"},
    "tar": {*_PICTURES, "sample_rate"},
}
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}


def _by_name(names: dict[str, str]) -> BeforeValidator:
    """Accept the character too, though its name is easier to type in a URL."""
    spelt = {character: name for name, character in names.items()}
    return BeforeValidator(lambda value: spelt.get(value, value))


Delimiter = Annotated[Literal["tab", "semicolon", "comma", "pipe", "space"], _by_name(DELIMITERS)]
DecimalMark = Annotated[Literal["point", "comma"], _by_name(DECIMAL_MARKS)]


class ReaderOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    format: Format
    """`images`, `clips` and `audio` are zip or tar archives. With `zip` or `tar`, the contents
    decide which, or `idx`."""
    include: list[Text] = []
    """Read only the files of an archive, or the arrays of an NPZ, that match one of these globs."""
    encoding: Text | None = None
    """The encoding of a text, or of an archive's names, if not UTF-8: `cp1252`, `gbk`…"""
    delimiter: Delimiter | None = None
    """What separates cells. By default, what gives the lines an equal number of them."""
    decimal: DecimalMark | None = None
    """The decimal mark. By default, the one that the numbers show."""
    header_line: Index | None = None
    """The line that names the columns, counting from 1; 0 if there is none."""
    last_line: Count | None = None
    """The last line of the table, where totals or remarks follow it."""
    missing: list[str] = []
    """Cells that count as empty, in place of `NA`, `N/A`, `#N/A`, `NaN`, `null` and `?`."""
    categorical: list[Text] = []
    """Columns to read as categories even where they hold numbers."""
    spellings: Literal["merge", "keep"] | None = None
    """Whether categories that differ only in letter case, spacing or a final full stop are
    one, or stay apart."""
    height: Annotated[int, Field(ge=1, le=8192)] | None = None
    """With `width`, the size that images are scaled and cropped to. By default, the commonest."""
    width: Annotated[int, Field(ge=1, le=8192)] | None = None
    """See `height`."""
    channels: Literal["grey", "rgb"] | None = None
    """By default, `rgb` if any image has colour."""
    sample_rate: Annotated[int, Field(ge=1000, le=384_000)] | None = None
    """The rate that recordings are resampled to. By default, the commonest."""

    @field_validator("format", mode="before")
    @classmethod
    def _any_spellings(cls, name: object) -> object:
        return name.lower() if isinstance(name, str) else name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise ValueError("unknown encoding; try cp1252, utf-16 or gbk") from None
        return encoding

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if option := self.unused_by(self.format):
            offered = ", ".join(sorted(OPTIONS_OF[self.format]))
            refuse(option, f"does not apply to {self.format}, which takes: {offered}")
        if (self.height is None) != (self.width is None):
            refuse("height", "give both `height` and `width`")
        return self

    def unused_by(self, format: Format) -> str | None:
        """An option that was given, and that this format has no use for."""
        given = set(self.model_dump(exclude_defaults=True)) - {"format"}
        return min(given - OPTIONS_OF[format], default=None)


class Conversion(BaseModel):
    upload: Path
    stored: Path
    options: ReaderOptions
    max_bytes: int


class Refusal(BaseModel):
    cause: Literal["unreadable", "too_large", "disk_full"]
    message: str
    option: str | None = None
