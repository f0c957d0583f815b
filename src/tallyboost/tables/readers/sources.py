"""From what a user types to local files in order, their format and the options after `?`."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import unquote

import msgspec

from tallyboost.errors import XGBoostError

SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".tab"),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
}
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow"}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Options(msgspec.Struct, frozen=True):
    """What may follow `?`. All but `format` and `indexing_mode` are for CSV."""

    format: Literal["parquet", "arrow", "csv", "libsvm"] | None = None
    indexing_mode: int = 0  # as XGBoost: above 0, indexes start at 1; below, if none is 0
    header: bool = True
    label_column: Annotated[int, msgspec.Meta(ge=0)] | None = None
    weight_column: Annotated[int, msgspec.Meta(ge=0)] | None = None
    delimiter: Annotated[str, msgspec.Meta(pattern=r"^[\t !#-~]$")] | None = None
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    categorical: str = ""  # column names between commas


def _stamp(file: Path) -> tuple[int, int]:
    with blaming(file):
        status = file.stat()
    return status.st_size, status.st_mtime_ns


class Source(NamedTuple):
    name: str  # as the user typed it, without the options
    files: list[Path]
    root: Path  # folders below it may be partitions
    format: str
    options: Options
    stamps: dict[Path, tuple[int, int]]  # each file's size and time when it was found

    @contextlib.contextmanager
    def unchanged(self, file: Path) -> Iterator[None]:
        """What one pass found out about a file must hold in the next."""

        def check() -> None:
            if _stamp(file) != self.stamps[file]:
                raise XGBoostError(f"{file} changed while it was being read.")

        check()
        yield
        check()

    def partitions(self, file: Path) -> dict[str, str]:
        """The columns and values that `key=value` folders give a file's rows."""
        pairs = (folder.partition("=") for folder in file.relative_to(self.root).parts[:-1])
        return {
            unquote(key): "" if value == NULL_PARTITION else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


@contextlib.contextmanager
def blaming(file: Path | str) -> Iterator[None]:
    """Turns a library's complaint about a file into one that names it."""
    try:
        yield
    except XGBoostError:
        raise
    except (OSError, ValueError, TypeError, LookupError, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise XGBoostError(f"Cannot read {file}: {cause.rstrip('.')}.") from error


def _parse_options(query: str, name: str) -> Options:
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    given = {key: unquote(value) for key, _, value in pairs}
    if unknown := [key for key in given if key not in Options.__struct_fields__]:
        raise XGBoostError(
            f"The option {unknown[0]!r} after {name} is not one of "
            f"{', '.join(Options.__struct_fields__)}."
        )
    if given.get("format") == "csv" or "label_column" in given:
        given.setdefault("header", "false")  # XGBoost's CSV files have none
    try:
        return msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise XGBoostError(f"The options {query!r} after {name} are not valid: {error}.") from None


def _natural(path: Path) -> tuple[list[list[str | int]], Path]:
    """Sorts part-2 before part-10."""
    pieces = (enumerate(re.split(r"([0-9]+)", part)) for part in path.parts)
    return [[int(text) if i % 2 else text for i, text in part] for part in pieces], path


def _is_data(part: str) -> bool:
    return not part.startswith((".", "_", "~$")) or (part.startswith("_") and "=" in part)


def _list_files(name: str) -> tuple[list[Path], Path]:
    path = Path(os.path.expanduser(name))
    if path.is_file():
        return [path], path.parent
    root, matches = path, [path]
    if not path.is_dir():
        if path.exists():
            raise XGBoostError(f"{name} is a pipe or a device; save the table as a file.")
        root = next((parent for parent in path.parents if parent.is_dir()), path.parent)
        found = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)
        matches = [root / match for match in found]
        if not matches:
            raise XGBoostError(f"No file or folder matches {name}.")
    files = {match for match in matches if not match.is_dir()}
    for folder in set(matches) - files:
        inside = glob.glob("**", root_dir=folder, recursive=True)
        files.update(folder / file for file in inside if not (folder / file).is_dir())
    files = {file for file in files if all(map(_is_data, file.relative_to(root).parts))}
    if not files:
        raise XGBoostError(f"{name} has no data files; names that start with . or _ are skipped.")
    return sorted(files, key=_natural), root


def _format_of(file: Path) -> str:
    plain = file.with_suffix("") if file.suffix.lower() in COMPRESSED else file
    for name, suffixes in SUFFIXES.items():
        if plain.suffix.lower() in suffixes:
            return name
    with blaming(file), open(file, "rb") as stream:
        start = stream.read(8)
    for signature, name in SIGNATURES.items():
        if start.startswith(signature):
            return name
    raise XGBoostError(
        f"The name of {file} does not tell its format. Use .parquet, .arrow, .csv, .tsv or "
        ".libsvm, add ?format=libsvm or ?format=csv&header=true to the path, or leave the file "
        "out with a glob."
    )


def find_source(source: str | os.PathLike[str]) -> Source:
    """A name that exists is taken literally, whatever `?`, `*` or `[` it holds."""
    name, query = os.fspath(source), ""
    if not name:
        raise XGBoostError("The path of the table is empty.")
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise XGBoostError(f"{name} is a URL, but only local files are read; download it first.")
    split = re.fullmatch(r"(.+)\?(\w+=[^?]*)", name)
    if split and not os.path.exists(os.path.expanduser(name)):
        name, query = split.groups()
    options = _parse_options(query, name)
    with blaming(name):
        files, root = _list_files(name)
    first = options.format or _format_of(files[0])
    for file in () if options.format else files[1:]:
        if (other := _format_of(file)) != first:
            raise XGBoostError(
                f"{file} is {other}, but {files[0]} is {first}; choose one format with a glob."
            )
    return Source(name, files, root, first, options, {file: _stamp(file) for file in files})
