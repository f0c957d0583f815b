"""What only batches can get wrong. test_readers.py reads each of its files in batches too."""

import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from tallyboost import XGBoostError
from tallyboost.tables.readers import delimited, read_table, records, size_of, stream_table

WRITERS = {
    "csv": pyarrow.csv.write_csv,
    "parquet": pq.write_table,
    "arrow": lambda table, path: pyarrow.feather.write_feather(
        table, path, "uncompressed", chunksize=len(table)
    ),
}


def joined(source, size=200):
    return pa.concat_tables(batch.table for batch in stream_table(source, size))


@pytest.fixture
def csv(tmp_path):
    def csv(cells):
        path = tmp_path / "table.csv"
        path.write_text("x,n\n" + "".join(f'"{cell}",1\n' for cell in cells))
        return path

    return csv


@pytest.fixture
def passes(monkeypatch):
    made = []
    monkeypatch.setattr(
        delimited, "read_records", lambda *given: made.append(1) or records.read_records(*given)
    )
    return made


@pytest.mark.parametrize(
    ("early", "late", "first", "n_passes"),
    [
        ("7", "0.5", 7.0, 1),
        ("7", "?", 7, 1),
        ("", "Oslo", None, 1),
        ("Oslo", "7", "Oslo", 1),
        ("1.234", "2,5", 1234.0, 2),
        ("01/02/2024", "01/13/2024", np.datetime64("2024-01-02").item(), 2),
        ("2024-01-02", "2024-01-02 10:00", np.datetime64("2024-01-02T00:00").item(), 2),
    ],
)
def test_the_last_row_decides_how_the_first_is_read(csv, passes, early, late, first, n_passes):
    path = csv([early] * 40 + [late])
    whole = read_table(path).table
    assert len(passes) == 1
    batches = stream_table(path, 200)
    assert len(passes) == 1 + n_passes
    for _ in range(2):
        assert pa.concat_tables(batch.table for batch in batches) == whole
    assert len(passes) == 3 + n_passes
    assert repr(whole["x"][0].as_py()) == repr(first)


def test_numbers_in_the_first_batches_do_not_outvote_later_words(csv):
    cells = ["1", "2"] * 10 + ["ash", "elm", "oak"] * 10
    assert joined(csv(cells))["x"].to_pylist() == cells


def test_a_warning_comes_once(csv):
    with pytest.warns(UserWarning, match="'Oslo' and 'OSLO'") as caught:
        batches = stream_table(csv(["Oslo"] * 40 + ["OSLO"]), 200)
        assert len(list(batches)) == len(list(batches)) > 1
    assert len(caught) == 1


@pytest.mark.parametrize("size", [1, 50, 100, 1000])
def test_rows_are_not_cut_inside_quotes(tmp_path, size):
    path = tmp_path / "table.csv"
    path.write_bytes(b"a,b\r\n" + b'5" pipe,"x\r\n""y"",\nz"\r\n\xef\xbb\xbfq,"r"\r\n' * 9)
    expected = {"a": ['5" pipe', "\ufeffq"] * 9, "b": ['x\r\n"y",\nz', "r"] * 9}
    assert joined(path, size).to_pydict() == expected


def test_threads_number_a_ragged_row_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "THREAD_BYTES", 100)
    path = tmp_path / "table.csv"
    path.write_text("a,b\n" + "1,2\n" * 500 + "3\n")
    with pytest.raises(XGBoostError, match="Data row 501 of"):
        read_table(path)


def test_an_open_quote_does_not_draw_in_the_rest_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 100)
    path = tmp_path / "table.csv"
    path.write_text("a,b\n" + "1,2\n" * 300 + '"3,4\n' + "5,6\n" * 300)
    with pytest.raises(XGBoostError, match=r"Data row 301 .* never closed, or is longer"):
        joined(path)


def test_a_file_that_changes_between_passes_is_refused(csv):
    batches = stream_table(csv(range(40)), 200)
    csv(["word"] * 41)
    with pytest.raises(XGBoostError, match=r"table\.csv changed"):
        list(batches)


def test_libsvm_batches_all_have_weights_if_one_row_has(tmp_path):
    path = tmp_path / "table.svm"
    path.write_text("1 1:1\n" * 40 + "0:3 7:1\n")
    batches = list(stream_table(path, 200))
    assert len(batches) > 1 and {batch.table.shape[1] for batch in batches} == {8}
    assert np.concatenate([batch.weight for batch in batches]).tolist() == [1] * 40 + [3]


@pytest.mark.parametrize("kind", WRITERS)
def test_batches_have_about_the_size_asked_for(tmp_path, kind):
    table = pa.table({"n": np.arange(4000) / 8, "text": ["long " * 20 + "word", "short"] * 2000})
    WRITERS[kind](table, path := tmp_path / f"table.{kind}")
    sizes = [batch.table.nbytes for batch in stream_table(path, 30_000)]
    assert 5000 < np.median(sizes) <= max(sizes) <= 30_000
    assert joined(path, 30_000) == table
    assert table.nbytes <= size_of(path) <= 10 * table.nbytes


def test_the_size_of_a_file_that_compresses_well_is_not_underrated(tmp_path):
    (path := tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"0,0\n" * 10**5))
    assert size_of(path) >= read_table(path).table.nbytes


PEAK = r"""
import re, sys
from pathlib import Path
import pyarrow as pa, pyarrow.compute as pc
from tallyboost.tables.readers import stream_table

pa.set_cpu_count(2)
for path in sys.argv[1:]:
    for batch in stream_table(path, 1 << 20):
        [pc.max(column) for column in batch.table.columns]
    print(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", WRITERS)
def test_peak_memory_does_not_grow_with_the_file_or_its_row_group(tmp_path, kind):
    column = pa.array(np.random.default_rng(0).integers(10**6, size=5_000_000))
    table, paths = pa.table({"a": column, "b": column}), []
    options = {"row_group_size": len(table)} if kind == "parquet" else {}
    for n_rows in (500_000, len(table)):
        paths.append(tmp_path / f"{n_rows}.{kind}")
        WRITERS[kind](table[:n_rows], paths[-1], **options)
    done = subprocess.run([sys.executable, "-c", PEAK, *paths], capture_output=True, check=True)
    small, large = map(int, done.stdout.split())
    assert (large - small) * 1024 < table.nbytes / 4
