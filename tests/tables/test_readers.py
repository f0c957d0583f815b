import datetime
import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xgboost

import tallyboost as tb
from tallyboost import XGBoostError
from tallyboost.tables import readers
from tallyboost.tables.readers import libsvm

CLEAN = """\
id,price,city,day,sold
1,1234.5,Zürich,2024-01-31,true
2,,"Paris, FR",2024-02-05,false
3,-0.25,Oslo,2023-12-28,true
"""
TABLE = pa.table(
    {
        "id": [1, 2, 3],
        "price": [1234.5, None, -0.25],
        "city": ["Zürich", "Paris, FR", "Oslo"],
        "day": [datetime.date(2024, 1, 31), datetime.date(2024, 2, 5), datetime.date(2023, 12, 28)],
        "sold": [True, False, True],
    }
)
SEMICOLONS = re.sub(",(?! )", ";", CLEAN).replace('"', "")


def read_table(source, **keywords):
    """Whatever is read or refused whole must be read or refused alike in small batches."""
    path = Path(str(source).partition("?")[0])
    size = path.stat().st_size // 8 if path.is_file() else 1
    try:
        whole = readers.read_table(source, **keywords)
    except XGBoostError as error:
        with pytest.raises(XGBoostError) as refusal:
            list(readers.stream_table(source, size, **keywords))
        assert str(refusal.value) == str(error)
        raise
    tables, *about_rows = zip(*readers.stream_table(source, size, **keywords), strict=True)
    if isinstance(whole.table, pa.Table):
        assert pa.concat_tables(tables) == whole.table
    else:
        assert (scipy.sparse.vstack(tables) != whole.table).nnz == 0
    for parts, expected in zip(about_rows, whole[1:], strict=True):
        np.testing.assert_equal(None if parts[0] is None else np.concatenate(parts), expected)
    return whole


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def column(write):
    def column(*cells, options="", **keywords):
        path = write("x,other\n" + "".join(f'"{cell}",a\n' for cell in cells))
        return read_table(f"{path}{options}", **keywords).table["x"].to_pylist()

    return column


def dated(spelling):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", spelling, CLEAN)


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-0.25", "\u22120.25"),
    "title": "Sales, first quarter\n\n" + CLEAN,
    "padded title": "Sales;;;;\nExported by;me;;;\n;;;;\n" + SEMICOLONS,
    "comment": "# one, two, three\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,,,\n2") + ",,,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "spaces": SEMICOLONS.replace(";", " ; ").replace("Oslo", '"Oslo"').replace('" ', '"'),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "day first": dated(r"\3/\2/\1"),
    "month first": dated(r"\2/\3/\1"),
    "dotted dates": dated(r"\3.\2.\1"),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "NaN", "None", "?", "-")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_reads_the_same_however_it_was_saved(write, form):
    assert read_table(write(SAVED_AS[form])) == (TABLE, None, None, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": [1.5, 3.5], "b": [2.5, 4.5]}),
        ("a, kg;b\n1,5;2\n3,5;4\n", {"a, kg": [1.5, 3.5], "b": [2, 4]}),
        ("a;b\n1.234;2,5\n12;4\n", {"a": [1234, 12], "b": [2.5, 4.0]}),
        ("a,b\n1.234,2\n", {"a": [1.234], "b": [2]}),
        ("a,b\n1,x|y|z\n2,x|y|z\n", {"a": [1, 2], "b": ["x|y|z"] * 2}),
        ("a,b\n'x,1\ny',2\n#z,3\n", {"a": ["'x", "y'", "#z"], "b": [1, 2, 3]}),
        ('a,b\n1,"x\ny,z"\n', {"a": [1], "b": ["x\ny,z"]}),
        ("a\n1\n2", {"a": [1, 2]}),
        ("#,b\n1,2\n", {"#": [1], "b": [2]}),
        ("x,2020,2021,2022\na,5,6,8\n", {"x": ["a"], "2020": [5], "2021": [6], "2022": [8]}),
    ],
)
def test_cells_are_not_mistaken_for_the_dialect(write, text, expected):
    assert read_table(write(text)).table.to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b", "no data rows"),
        ("a,b\n,\n", "no data rows"),
        ("a,b\n1,2\n3\n4,5\n6,7\n", "Data row 2 .* 1 cells instead of 2"),
        ("a;b\n1;2\n3\n4;5\n6;7\n", "Data row 2 .* 1 cells instead of 2"),
        ("a,b\n1,2\n3,4,5\n4,5,6\n6,7,8\n", "Data row 1 .* 2 cells instead of 3"),
        ("a\n1,5\n2,5\n", "Column 2 .* no name"),
        ("a,,c\nx,y,z\nu,v,w\n", "Column 2 .* no name"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ("1.5,x\n2.5,y\n", "no header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "'Total' row"),
        ('a,b\n1,"x\n2,y\n3,z\n', "quote that is never closed"),
        ("a;b\n1.234;2\n", r"'1\.234'.*decimal=point"),
        (CLEAN.encode("cp1252"), "encoding=cp1252"),
        (b"a,b\n" + b"1,x\n" * 9000 + b"1,\xfc\n", "encoding=cp1252"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_doubtful_csv_is_refused_with_the_cause(write, content, message):
    with pytest.raises(XGBoostError, match=message):
        read_table(write(content))


def test_encoding_and_compression(write):
    assert read_table(f"{write(CLEAN.encode('utf-16'))}?encoding=utf-16").table == TABLE
    assert read_table(write(gzip.compress(CLEAN.encode()), "table.csv.gz")).table == TABLE


@pytest.mark.parametrize("stray", ["about 5", "#DIV/0!", "(3)", "$4", "0x10"])
def test_a_stray_word_among_numbers_is_named_wherever_it_is(column, stray):
    with pytest.raises(XGBoostError, match=f"'x' has '{re.escape(stray)}' in data row 30001 of"):
        column(*range(30000), stray)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "3,5"], "'3,5' in data row 3.*one decimal mark"),
        (["1,234", "5"], "'1,234'.*decimal=comma"),
        (["5%", "7%"], "mostly numbers"),
        (["lots"] * 9 + ["1", "2"], "'lots'"),
        ([10**30 + 1], "too many digits"),
        ([2**53 + 1, 0.5], "too many digits"),
        (["01/02/2024"], "dates=dmy"),
        (["13/02/2024", "02/13/2024"], "'02/13/2024' in data row 2.*no date"),
        (["2024-02-28", "2024-02-30"], "'2024-02-30'.*no date"),
        (["2024-02-28", "2024-02-27", "soon"], "'soon'.*mostly dates"),
        (["31.01.24"], "century"),
        (["2024-02-28 10:00", "2024-02-28 10:00Z"], "zone"),
    ],
)
def test_a_doubtful_column_is_refused_unless_it_is_declared_categorical(column, cells, message):
    with pytest.raises(XGBoostError, match=message):
        column(*cells)
    assert column(*cells, categorical=["X"]) == list(map(str, cells))


def test_options_settle_what_is_ambiguous(column):
    assert column("1,234", options="?decimal=comma") == [1.234]
    assert column("1,234", options="?decimal=point") == [1234]
    assert column("01/02/2024", options="?dates=dmy") == [datetime.date(2024, 2, 1)]
    assert column("01/02/2024", options="?dates=mdy") == [datetime.date(2024, 1, 2)]


def test_whole_numbers_keep_every_digit(column):
    assert column(2**63 - 1, "", -3) == [2**63 - 1, None, -3]
    assert column(2**64 - 1, 0) == [2**64 - 1, 0]
    assert column(f"{2**53 + 1}.0", "2.0") == [2**53 + 1, 2]


@pytest.mark.parametrize(
    "cell",
    ["2024-03-15T00:05", "3/15/2024 12:05 AM", "15 Mar 2024 0:05:00", "March 15, 2024, 00:05"],
)
def test_timestamps_are_read_however_they_are_spelled(column, cell):
    assert column(cell, "") == [datetime.datetime(2024, 3, 15, 0, 5), None]


def test_zones_and_times_of_day(column):
    noon = datetime.datetime(2024, 3, 5, 12, tzinfo=datetime.UTC)
    assert column("2024/3/5 13:00 +01:00", "2024-03-05T12:00Z") == [noon, noon]
    assert column("1:30 PM") == [datetime.datetime(1970, 1, 1, 13, 30)]


def test_words_stay_words(column):
    assert column("None", "Tin", "NA", "Oak", "7") == ["None", "Tin", None, "Oak", "7"]
    assert column("1.2.3", "10.0.0.1") == ["1.2.3", "10.0.0.1"]
    with pytest.warns(UserWarning, match="both 'Oslo' and 'OSLO'"):
        assert column("Oslo", "OSLO") == ["Oslo", "OSLO"]


def test_a_row_index_is_left_out(write):
    with pytest.warns(UserWarning, match="row index"):
        assert read_table(write(",a\n0,5\n1,6\n")).table.to_pydict() == {"a": [5, 6]}


def test_columns_that_are_not_wanted_cannot_be_refused(write):
    path = write("a,b\n1,2\n3,oops\n")
    assert read_table(path, columns=["A", "absent"]).table.to_pydict() == {"a": [1, 3]}


def test_parquet_and_arrow(write, tmp_path):
    pyarrow.feather.write_feather(TABLE, tmp_path / "table.feather")
    with pa.ipc.new_stream(tmp_path / "table.arrows", TABLE.schema) as writer:
        writer.write_table(TABLE)
    for name in ("table.feather", "table.arrows", write(TABLE, "t.PARQUET"), write(TABLE, "000_0")):
        assert read_table(tmp_path / name).table == TABLE
    with pytest.raises(XGBoostError, match=r"Cannot read .*broken\.parquet"):
        read_table(write("no", "broken.parquet"))


def test_a_folder_or_glob_is_read_in_natural_order_and_matched_by_name(write, tmp_path):
    write("b,A\nx,10.5\n", "it's [new]/part-10.csv")
    write("a,b\n2,7\n3,y\n", "it's [new]/part-2.csv")
    for junk in ("_SUCCESS", ".part-2.csv.crc", "_temporary/part-3.csv"):
        write("junk", f"it's [new]/{junk}")
    for source in ("it's [new]", "it's [new]/*.csv", "**/part-*.csv"):
        table = read_table(tmp_path / source).table
        assert table.to_pydict() == {"a": [2, 3, 10.5], "b": ["7", "y", "x"]}


def test_partition_folders_give_columns(write, tmp_path):
    write(pa.table({"a": [1]}), "run=1/year=2023/city=New%20York/0.parquet")
    write(pa.table({"a": [2.5]}), "run=1/year=2024/city=__HIVE_DEFAULT_PARTITION__/0.parquet")
    expected = {"a": [1, 2.5], "year": [2023, 2024], "city": ["New York", None]}
    assert read_table(tmp_path / "run=1").table.to_pydict() == expected


@pytest.mark.parametrize("second", [{"b": [1]}, {"a": [1], "b": [1]}, {"a": ["x"]}])
def test_a_file_unlike_the_others_is_named(write, tmp_path, second):
    write(pa.table({"a": [1]}), "1.parquet")
    write(pa.table(second), "2.parquet")
    with pytest.raises(XGBoostError, match=r"2\.parquet"):
        read_table(tmp_path)


def test_a_bad_value_is_placed_in_its_own_file(write, tmp_path):
    write("a\n1\n2\n3\n", "1.csv")
    write("a\n4\nfive\n", "2.csv")
    with pytest.raises(XGBoostError, match=r"'five' in data row 2 of .*2\.csv"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "No file or folder matches absent.csv"),
        ("file:///table.csv", "only local files"),
        ("table.txt", "format=libsvm"),
        ("table.txt?format=excel", "not valid"),
        ("table.txt?fromat=csv", "'fromat'"),
        ("table.txt?format=csv&label_column=2", "columns 0 to 1"),
        ("table.txt?format=csv&encoding=morse", "morse"),
    ],
)
def test_a_bad_source_is_explained(write, tmp_path, monkeypatch, source, message):
    write("1,2\n", "table.txt")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(XGBoostError, match=message):
        read_table(source)


def test_xgboosts_headerless_csv(write):
    path = write("1,2,0.5,7\n0,,2,8\n", "table.txt")
    table, label, weight, _ = read_table(f"{path}?format=csv&label_column=0&weight_column=2")
    assert table.to_pydict() == {"f0": [2, None], "f1": [7, 8]}
    assert (label.tolist(), weight.tolist()) == ([1, 0], [0.5, 2])


@pytest.mark.filterwarnings("ignore:.*Text file input")
@pytest.mark.parametrize("options", ["", "&indexing_mode=1", "&indexing_mode=-1"])
@pytest.mark.parametrize(
    "text",
    ["# top\n+1 4:2.5\t1:0 # 9:9\r\n\n-1\n0 2:-1e-2", "1:0.5 1:2\n0:2 2:1\n"],
    ids=["plain", "weighted"],
)
def test_libsvm_reads_as_in_xgboost(write, monkeypatch, text, options):
    monkeypatch.setattr(libsvm, "BLOCK_CHARACTERS", 4)
    source = f"{write(text, 'table.txt')}?format=libsvm{options}"
    (matrix, label, weight, _), theirs = read_table(source), xgboost.DMatrix(source)
    assert matrix.nnz == theirs.num_nonmissing()
    np.testing.assert_array_equal(matrix.toarray().astype("f4"), theirs.get_data().toarray())
    np.testing.assert_array_equal(label, theirs.get_label())
    np.testing.assert_array_equal([] if weight is None else weight, theirs.get_weight())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1:2 qid:3", "must follow the label"),
        ("1 qid:x 1:2", "'qid:x', but a query id is a whole number"),
        ("1 qid:3 2:x", "'2:x'"),
        ("1 2:x", "'2:x'"),
        ("1 2", "index:value"),
        ("1 -1:2", "index:value"),
        ("1 1.5:2", "index:value"),
        ("1 3:1 1:2 3:5", "'3:5', an index that it already has"),
    ],
)
def test_a_bad_libsvm_line_is_named(write, line, message):
    with pytest.raises(XGBoostError, match=f"Line 3 of .*{message}"):
        read_table(write(f"0 1:1\n\n{line}\n", "table.libsvm"))


@pytest.mark.parametrize("package", ["pyarrow", "duckdb"])
def test_a_missing_package_names_the_extra(write, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(XGBoostError, match=rf"needs {package}, from the `files` extra"):
        read_table(write(CLEAN))


def test_importing_the_readers_imports_neither_pyarrow_nor_duckdb():
    code = (
        "import sys, tallyboost.tables.readers; assert not {'pyarrow', 'duckdb'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_path_is_a_table_for_matrices_and_predictions(tmp_path):
    path, sold = tmp_path / "shops.csv", [0, 1, 0, 1, 0, 1]
    codes = ["007", "7", "010", "7", "007", "12b"]
    path.write_text("Code,sold\n" + "".join(f"{c},{s}\n" for c, s in zip(codes, sold, strict=True)))
    with pytest.raises(XGBoostError, match=r"'12b'.*declare the column categorical"):
        tb.DMatrix(path, label="sold")
    expected = tb.train({}, tb.DMatrix({"Code": np.array(codes)}, sold), 2)
    for kind in (tb.DMatrix, tb.QuantileDMatrix):
        booster = tb.train({}, kind(f"{path}?categorical=code", label="sold"), 2)
        assert booster.save_raw() == expected.save_raw()
    path.write_text("Code\n007\n7\n")
    found = expected.inplace_predict(f"{path}?categorical=Code")
    assert found.tolist() == expected.inplace_predict({"Code": np.array(codes[:2])}).tolist()
    assert found[0] < found[1]
