"""Tables that have been through a spreadsheet: their numbers, totals and gaps."""

import pytest

from imported import columns
from nightbench.warehouse.importers import read_file
from nightbench.warehouse.parsing.source import BadFile, Options, Source

MAPPED = {"columns": (("case", "op,n"), ("value", "time")), "unit": "us"}
HISTORY = "case,commit,value,unit\na,c1,10,us\nb,c1,20,us\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *keys, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        source = Source(tmp_path / "t.csv", Options(**options))
        _, batch = read_file(source)
        read.notes, read.runs = source.notes, batch.runs
        return sorted(columns(batch.rows.to_pylist(), *(keys or ("case_name", "value"))), key=str)

    return read


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ('a,"1,024",1.5', "1024"),
        ("a,1.024E+03,1.5", "1024"),
        ("a;1.024;1,5", "1024"),
        ("a;1\u202f024,00;1,5", "1024"),
        ("a;0,50;1,5", "0.5"),
        ("a,5.00E-01,1.5", "0.5"),
        ("a,[8](notes.md#n),1.5", "8"),
        ("a,007,1.5", "007"),
        ("a,3.10,1.5", "3.10"),
        ("a,12e4,1.5", "12e4"),
        ('a,"64,64",1.5', "64,64"),
    ],
)
def test_a_number_in_a_name_has_one_spelling(read, row, name):
    header = "op;n;time" if ";" in row else "op,n,time"
    assert read(f"{header}\n{row}\n", **MAPPED) == [(f"a[n={name}]", 1.5)]


def test_a_column_of_pairs_holds_no_thousands(read):
    found = read('op,n,time\na,"64,64",1\na,"128,256",2\n', **MAPPED)
    assert found == [("a[n=128,256]", 2), ("a[n=64,64]", 1)]


def test_versions_choices_and_epoch_times_are_numbers_too(read):
    text = 'case,value,unit,version,tainted,timestamp\na,1,us,2.0,1.0,"1,772,589,600"\n'
    assert read(text, "case_version", "tainted") == [("2", True)]
    assert read.runs[0].measured_at.isoformat() == "2026-03-04T02:00:00+00:00"
    with pytest.raises(BadFile, match="is not a timestamp"):
        read(text.replace("1,772,589,600", "1.77E+09"))


def test_percentages_and_negatives_in_brackets(read):
    text = "case,value,unit\na,12.5%,%\nb,12.5%,share\nc,(3),points\n"
    assert read(text) == [("a", 12.5), ("b", 0.125), ("c", -3)]
    with pytest.raises(BadFile, match="line 5: has a percentage where a time"):
        read(text + "d,5%,ms\n")


@pytest.mark.parametrize(
    "text",
    [
        'M,N,Ours,Torch\n256,"4,096",1.5,n/a\nTotal,,1.5,\n',
        "M;N;Ours;Torch;\n256,00;4.096,00;1,5;#DIV/0!;\nAverage;;1,5;;\n",
    ],
)
def test_tritons_inputs_stay_inputs(read, text):
    assert read(text, "case_name", "backend", "value", unit="us") == [
        ("t[M=256,N=4096]", "Ours", 1.5),
        ("t[M=256,N=4096]", "Torch", None),
    ]


@pytest.mark.parametrize(
    "row", ["Total,,30,", "TOTAL,c1,30,us", ",Total,30,", "average,,15,us", "a Total,,10,us"]
)
def test_a_row_that_sums_up_the_others_is_no_case(read, row):
    assert read(f"{HISTORY}{row}\n") == [("a", 10), ("b", 20)]
    assert read.notes == ["Rows that sum up others, and are left out: 1. The first is at line 4."]


@pytest.mark.parametrize("row", ["total,c1,30,us", "Total,c1,35,us", "Sum,c1,30,us", "sum,c1,,"])
def test_a_measured_case_may_have_such_a_name(read, row):
    assert (row.split(",")[0],) in read(f"{HISTORY}{row}\n", "case_name")


def test_a_total_in_a_mapped_table(read):
    text = "op,n,time\na,1,10\na,2,20\nTotal,3,30\n"
    assert read(text, **MAPPED) == [("a[n=1]", 10), ("a[n=2]", 20)]


def test_joined_files_and_markdown_tables(read):
    markdown = "| case | value | unit |\n|---|---:|---|\n| [a](n.md) | 10 | us |\n| b | 20 | us |\n"
    assert read(markdown) == read(HISTORY + HISTORY.replace("c1", "c2"))[::2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,c2,n/a,us,,", "n/a"),
        ("a,c2,#DIV/0!,us,,", "#DIV/0!"),
        ("a,N/A,N/A,N/A,N/A,N/A", "N/A"),
        ("a,c2,out of memory,,,", "out of memory"),
        ("a,c2,3,n/a,,", "its unit is absent"),
    ],
)
def test_one_gap_spoils_only_its_row(read, row, cause):
    text = f"case,commit,value,unit,timestamp,clock\na,c1,1.234,us,2026-01-01,\n{row}\n"
    assert read(text, "value", "unit", "reason") == [
        (1.234, "us", ""),
        (None, "us", f"invalid value: {cause}"),
    ]
    assert "stored as errors: 1. The first is at line 3" in read.notes[0]


def test_rows_that_only_an_unnamed_column_tells_apart_are_pointed_out(read):
    assert len(read("op,n,tp,time\na,1,1,10\na,1,2,6\n", **MAPPED)) == 2
    assert "'a[n=1]' has several rows" in read.notes[0]
