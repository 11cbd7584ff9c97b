import csv
import io
import re
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightbench.warehouse.batch import ROWS
from nightbench.warehouse.importers import table
from nightbench.warehouse.parsing.source import BadFile, Options, Source

HEADER = "case,commit,timestamp,value,unit\n"
CLEAN = HEADER + "gemm,a1,2026-03-04T02:00:00Z,1234.5,us\nrelu,b2,2026-03-14T02:00:00Z,2,ms\n"
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def flat(path, **options):
    source = Source(path, Options(**options))
    assert table.recognises(source)
    batch = table.read(source)
    assert batch.rows.column_names == ROWS.names
    return [row | {"run": batch.runs[row["run_index"]]} for row in batch.rows.to_pylist()]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")

    def read(content, name="history.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return flat(folder / name, **options)

    return read


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def written(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def test_a_clean_file(read):
    rows = read(CLEAN)
    assert pick(rows, "case_name", "value", "unit", "status", "backend", "clock", "cache") == [
        ("gemm", 1234.5, "us", "ok", "default", "wall", "hot"),
        ("relu", 2000, "us", "ok", "default", "wall", "hot"),
    ]
    run = rows[0]["run"]
    assert (run.project, run.commit_sha) == ("unknown", "a1")
    assert run.measured_at == datetime(2026, 3, 4, 2, tzinfo=UTC)
    assert read(CLEAN, "history.txt") == rows


def test_other_text_is_not_recognised(tmp_path):
    for text in ("", "a case of\nsome value\n"):
        (tmp_path / "notes.txt").write_text(text)
        assert not table.recognises(Source(tmp_path / "notes.txt", Options()))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
        CLEAN.replace(",", "\t").replace("1234.5", "1\u202f234,5"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace(HEADER, HEADER.upper()).replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,,\n  \n,\n"),
        "Value per case\n\n,,\n" + CLEAN,
        CLEAN.replace("\n", ",ignored\n"),
        CLEAN.replace("us", "µs"),
        CLEAN.replace("us", "μs"),
        CLEAN.rstrip(),
    ],
)
def test_as_people_save_it(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-04 03:00:00+01:00",
        "2026-03-04 02:00",
        "2026/03/04 02:00",
        "04.03.2026 02:00",
        "4/3/26 2:00 AM",
        "4 Mar 2026 02:00 UTC",
        "Wed Mar 04 2026 04:00:00 GMT+0200",
        "20260304020000",
        "1772589600",
        "1772589600000",
        "1772589600000000000",
        "46085.0833333",
    ],
)
def test_dates(read, spelling):
    assert read(CLEAN.replace("2026-03-04T02:00:00Z", spelling), day_first=True) == read(CLEAN)


def test_other_rows_or_an_option_settle_what_is_ambiguous(read):
    text = HEADER + 'a,,03/04/2026,"1,234",us\n'
    for rest, options, value, month in [
        ("", {"decimal": "comma", "day_first": True}, 1.234, 4),
        ("", {"decimal": "point", "day_first": False}, 1234, 3),
        ('b,,25/04/2026,"1,5",us\n', {}, 1.234, 4),
        ("b,,04/25/2026,1.5,us\n", {}, 1234, 3),
    ]:
        row = read(text + rest, **options)[0]
        assert (row["value"], row["run"].measured_at.month) == (value, month)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (HEADER.strip(), "no rows"),
        (HEADER + ",,,,\n", "no rows"),
        ("case,value\na,1\n", "line 1: has no column 'unit'"),
        ("case,value,unit,Value\na,1,us,2\n", "'value' twice"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("us", "µs").encode("cp1252"), "not UTF-8"),
        (CLEAN + "a,c3,2026", "line 4: has 3 fields.*cut short"),
        (CLEAN + "a,,,1,5,us\n", "line 4: has 6 fields"),
        (CLEAN + 'a,,,1,"us\nb,,,1,us\n', "line 4: .*quote is not closed"),
        (CLEAN + "a,,,1,", "line 4: has a value and no unit"),
        (CLEAN + "a,,,1,u", "line 4: .*cut short"),
        (CLEAN + ",,,1,us\n", "line 4: has no case"),
        ("Title\n" + CLEAN + '\n,,,,\n"a\nb",,,1,us\nc,,,1 ms,us\n', "line 9: .*'1 ms' is not a"),
        (CLEAN + 'a,,,"1,5",us\n', "line 4: .*different decimal marks"),
        (HEADER + 'a,,,"1,234",us\n', "line 2: '1,234'.*--decimal"),
        ("case;value;unit\na;1.234;us\n", "line 2: '1.234'.*--decimal"),
        (HEADER + "a,,03/04/2026,1,us\n", "line 2: .*--day-first or --month-first"),
        (HEADER + "a,,13/04/2026,1,us\na,,04/13/2026,1,us\n", "line 3: .*different orders"),
        (CLEAN + "a,,March 4,1,us\n", "line 4: .*not a timestamp"),
        (CLEAN + "a,,26-03-04,1,us\n", "line 4: .*not a timestamp"),
        (CLEAN + "a,,2026-03-04 02:00 CST,1,us\n", "line 4: .*as an offset"),
        (CLEAN + "gemm,,,1,MB\n", "line 4: 'gemm' is in 'MB' here and in 'us'"),
        ("case,value,unit,status\na,1,us,fine\n", "line 2: unknown status 'fine'"),
        ("case,value,unit,clock\na,1,us,sun\n", "line 2: unknown clock 'sun'"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(BadFile, match=message):
        read(content)


def test_units_and_invalid_values(read):
    rows = read(
        "case,value,unit,status,reason,bigger_is_better\n"
        "a,4,ops/s,,,true\nb,0,GB/s,,,\nc,-1,score,,,TRUE\nd,nan,us,,,\ne,,us,,,\n"
        "f,0,it/s,,,\ng,-2,ms,OK,,\nh,,,Unsupported,no kernel,\n"
    )
    assert pick(rows, "value", "unit", "bigger_is_better", "status", "reason") == [
        (250000, "us", False, "ok", ""),
        (0, "GB/s", True, "ok", ""),
        (-1, "score", True, "ok", ""),
        (None, "us", False, "error", "invalid value: nan"),
        (None, "us", False, "error", "invalid value: empty"),
        (None, "us", False, "error", "invalid value: 0.0"),
        (None, "us", False, "error", "invalid value: -2.0"),
        (None, "us", False, "unsupported", "no kernel"),
    ]


def test_a_row_without_a_result_stays_in_its_series(read):
    rows = read(HEADER + "a,c1,,5,GB/s\na,c2,,,\n")
    assert pick(rows, "unit", "bigger_is_better") == [("GB/s", True)] * 2


def test_a_repeated_series_starts_another_run(read):
    rows = read(
        HEADER + "a,c,2026-01-03,1,us\na,c,2026-01-01,2,us\nb,c,2026-01-02,3,us\n"
        "a,c,2026-01-01,2,us\na,,2026-01-05,4,us\nb,,2026-01-05,5,us\na,,,6,us\n"
    )
    days = [
        (row["value"], *(t and t.day for t in (row["run"].measured_at, row["measured_at"])))
        for row in rows
    ]
    assert sorted(days) == [
        (1, 3, None),
        (2, 1, None),
        (3, 1, 2),
        (4, 5, None),
        (5, 5, None),
        (6, None, None),
    ]
    assert len({row["run_index"] for row in rows}) == 4


def test_names_stay_text(read):
    rows = read(HEADER + "NA,0012345,,1,us\nnull,1234e56,,1,us\n")
    assert [(row["case_name"], row["run"].commit_sha) for row in rows] == [
        ("NA", "0012345"),
        ("null", "1234e56"),
    ]


def test_a_no_break_space_is_a_space(read):
    assert read(HEADER + "a\u00a0b,,,1,us\n") == read(HEADER + "a b,,,1,us\n")


def test_parquet(read, tmp_path):
    path = tmp_path / "history.parquet"
    times = [datetime(2026, 3, day, 2, tzinfo=UTC) for day in (4, 14)]
    columns = {
        "Case": pa.array(["gemm", "relu"]).dictionary_encode(),
        "commit": ["a1", "b2"],
        "timestamp": pa.array(times, pa.timestamp("ns", "Asia/Tokyo")),
        "value": [1234.5, 2],
        "unit": ["us", "ms"],
        "tainted": [False, None],
        "device": [None, None],
        "other": [[1], [2]],
    }
    pq.write_table(pa.table(columns), path)
    assert flat(path) == read(CLEAN)
    with pytest.raises(BadFile, match="cut short"):
        read(path.read_bytes()[:-20], "cut.parquet")
    pq.write_table(pa.table(columns | {"unit": ["us", None]}), path)
    with pytest.raises(BadFile, match="row 2: has a value and no unit"):
        flat(path)


histories = st.lists(
    st.tuples(
        st.sampled_from(["a", "b"]),
        st.sampled_from(["", "c1", "c2"]),
        st.sampled_from(["", "2026-01-01", "2026-01-02"]),
        st.sampled_from(["1", "2.5", "nan", "", "-1"]),
        st.just("ms"),
    ),
    min_size=1,
    max_size=25,
)


@quick
@given(histories.filter(lambda rows: any(row[2] for row in rows)), st.data())
def test_order_and_copies_do_not_matter_in_a_file_with_dates(read, history, data):
    rows = read(HEADER + written(history))
    assert read(HEADER + written(data.draw(st.permutations(history + history[:3])))) == rows
    assert len(set(pick(rows, "run_index", "case_name"))) == len(rows) == len(set(history))


@quick
@given(
    st.text("'=+-@\t\r\n\",;aé", min_size=1, max_size=6),
    st.floats(1e-9, 1e12),
)
def test_an_export_comes_back_exactly(read, name, value):
    guarded = "'" + name if re.match(r"'*[=+\-@\t\r]", name) else name
    rows = read(HEADER + written([(guarded, "", "", value, "us")]))
    assert pick(rows, "case_name", "value") == [(name, value)]


def test_a_file_cut_anywhere_is_refused_or_gives_whole_rows(read):
    text = CLEAN + "conv,b2,2026-03-14T02:00:00Z,3,us\n"
    whole = pick(read(text), "case_name", "value", "unit")
    for length in range(len(CLEAN.splitlines()[1]) + len(HEADER), len(text)):
        try:
            rows = read(text[:length])
        except BadFile:
            continue
        assert set(pick(rows, "case_name", "value", "unit")) <= set(whole)
