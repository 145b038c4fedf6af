import bz2
import gzip
import io

import numpy as np
import polars as pl
import pytest

from jobs.data.errors import DatasetError
from jobs.data.readers import delimited, parquet
from jobs.data.stored import StoredDataset
from tests.support.datasets import store_upload

CLEAN = "kind,mass,count\ncafé,1234.5,3\ntea,,-4\ncafé,0.25,1200\n"
HEADER, BODY = CLEAN.split("\n", 1)
CELLS = [[0, 1234.5, 3], [1, np.nan, -4], [0, 0.25, 1200]]


@pytest.fixture
def read(tmp_path):
    return lambda content, format="csv", **options: StoredDataset(
        store_upload(tmp_path, content, format, **options)
    )


def assert_is_the_clean_table(table):
    np.testing.assert_equal(table.tensor("table"), CELLS)
    assert [
        (a.name, a.dtype, a.missing, a.classes, a.maximum) for a in table.description.arrays
    ] == [
        ("kind", "category", 0, ("café", "tea"), None),
        ("mass", "float64", 1, None, 1234.5),
        ("count", "int64", 0, None, 1200),
    ]


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": "kind;mass;count\ncafé;1.234,5;3\ntea;;-4\ncafé;0,25;1.200\n",
    "number formats": 'kind,mass,count\ncafé,"$1,234.50",3\ntea,,(4)\ncafé,25%,1\u00a0200\n',
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n , ,\n"),
    "a title": "Drinks\n\n" + CLEAN,
    "a padded title": "Drinks,,\n,,\n" + CLEAN,
    "a title with a comma": "Drinks, 2024\n" + CLEAN,
    "a padded title of two cells": "Drinks,May,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "NumPy's header": "# " + CLEAN,
    "NA": CLEAN.replace(",,", ",NA,"),
    "spaces": CLEAN.replace(",", " , "),
    "a trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row numbers": ",kind,mass,count\n0,café,1234.5,3\n1,tea,,-4\n2,café,0.25,1200.0\n",
    "row numbers twice": (
        ",Unnamed: 0,kind,mass,count\n0,0,café,1234.5,3\n1,1,tea,,-4\n2,2,café,0.25,1200\n"
    ),
    "a title that starts as a zip does": "PK study\n" + CLEAN,
    "bzip2 -1": bz2.compress(CLEAN.encode(), 1),
    "a repeated header": CLEAN.replace("tea", f"{HEADER}\ntea"),
    "separate accents": CLEAN.replace("é", "e\u0301", 1),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_alike_however_it_was_saved(read, way):
    assert_is_the_clean_table(read(SAVED_AS[way]))


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8.*encoding=cp1252", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "not UTF-8", {"encoding": "utf-16"}),
        (
            CLEAN.replace(",,", ",-,"),
            "line 3 has '-' in column 'mass'.*missing=-",
            {"missing": ["-"]},
        ),
        (CLEAN.replace("café,0", "Café,0"), "in column 'kind'.*spellings=merge", None),
        (CLEAN.replace("café,0", "café.,0"), "line 4 has 'café.'", {"spellings": "merge"}),
        (CLEAN + "Total,1234.75,1199\n", "line 5, 'Total'.*last_line=4", {"last_line": 4}),
        (CLEAN + "\nSource: the bar,,\n", "line 6.*last_line=5", {"last_line": 5}),
        (CLEAN + "Total,9,9\n\nSource: us,,\n", "line 5, 'Total'.*last_line=4", {"last_line": 4}),
        (CLEAN + "Total,9,9\nSource: us\n", "line 5, 'Total'.*last_line=4", None),
        (CLEAN + "Average,9,9\n", "line 5, 'Average'.*last_line=4", None),
        (CLEAN.replace("tea", "Subtotal"), "line 3, 'Subtotal'.*categorical=kind", None),
        ("Drinks,May,\nkind,size,cup\ntea,big,red\n", "header_line=2 if it is a title", None),
        ("tea,big\ntea,small\ncafé,big\n", "line 1 has the value 'tea'.*header_line=0", None),
        ("a\tb\n1\t5\t6\n", "row.names=FALSE", None),
        (CLEAN + "Source: the bar\n", "line 5 has 1 cells", {"last_line": 4}),
        ("Drinks,of,May\n" + CLEAN, "line 2 has 'mass'.*header_line", {"header_line": 2}),
        (CLEAN.replace(",,", ",NA,").replace(",", "  "), "delimiter=space", {"delimiter": "space"}),
        (CLEAN.replace("0.25", '"0,25"'), "line 2 has '1234.5'.*line 4 has '0,25'", None),
        (CLEAN.replace("0.25", "0,25"), "line 4 has 4 cells", None),
        (CLEAN.replace("0.25", "inf"), "line 4 has 'inf'", None),
        (CLEAN.replace(",3", ',"3'), "line 2.*stray quote", None),
        (CLEAN.replace("mass", "kind"), "2 columns are named 'kind'", None),
        (BODY, "line 1 has the number 1234.5.*header_line=0", None),
        (HEADER, "no rows", None),
        (b"PK\x03\x04", "workbook", None),
    ],
)
def test_what_is_unclear_is_refused_with_its_line_and_settled_by_an_option(
    read, content, message, options
):
    with pytest.raises(DatasetError, match=message):
        read(content)
    if options:
        assert_is_the_clean_table(read(content, **options))


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [("a;b\n1.250;1\n", 1.25, 1250), ('a,b\n"1,250",1\n', 1250, 1.25)],
)
def test_a_mark_before_three_digits_is_not_guessed(read, content, point, comma):
    with pytest.raises(DatasetError, match=r"line 2 has '1.250'.*decimal=point") as raised:
        read(content)
    assert raised.value.option == "decimal"
    assert [read(content, decimal=mark).tensor("table")[0, 0] for mark in ".,"] == [point, comma]


def test_numbers_with_many_gaps_do_not_become_categories_unasked(read):
    content = "a,b\n" + "-,1\n" * 20 + "7,1\n"
    with pytest.raises(DatasetError, match="line 2 has '-'"):
        read(content)
    assert read(content, categorical=["a"]).description.arrays[0].classes == ("-", "7")


def test_the_advice_on_missing_keeps_the_markers_already_given(read):
    with pytest.raises(DatasetError, match="missing=-&missing=NA"):
        read("a,b\n-,NA\n1,2\n", missing=["-"])


def test_categories_may_be_named_as_summaries_are(read):
    assert read("a,b\nAverage,1\nGood,2\nAverage,3\n").description.rows == 3
    assert read("a,b\nTotal,1\nMale,2\nTotal,3\n", categorical=["a"]).description.rows == 3


def test_a_file_without_a_header_gets_numbered_columns(read):
    table = read(BODY, header_line=0)
    assert list(table.description.by_name) == ["column_1", "column_2", "column_3"]
    np.testing.assert_equal(table.tensor("table"), CELLS)


def test_a_column_of_free_text_is_described_as_such(read):
    table = read("id,y\n" + "".join(f"row {i},{i}\n" for i in range(1001)))
    assert [array.dtype for array in table.description.arrays] == ["text", "int64"]


def test_blocks_leave_no_trace_and_parquet_reads_as_csv_does(read, monkeypatch):
    for reader in (delimited, parquet):
        monkeypatch.setattr(reader, "BLOCK_CELLS", 3)
    assert_is_the_clean_table(read(CLEAN))
    frame = pl.read_csv(CLEAN.encode()).with_columns(tags=pl.lit([1]), __index_level_0__=1)
    frame.write_parquet(buffer := io.BytesIO())
    table = read(buffer.getvalue(), "parquet")
    assert_is_the_clean_table(table)
    assert len(table.description.notes) == 2
    with pytest.raises(DatasetError, match="not Parquet"):
        read(buffer.getvalue()[:-20], "parquet")
