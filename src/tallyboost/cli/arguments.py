"""Checks of arguments that both commands make before any work."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tallyboost import params
from tallyboost.errors import XGBoostError
from tallyboost.storage.budget import Budget, parse_size
from tallyboost.tables.readers.sources import find_source


def parse_params(settings: Iterable[str]) -> dict[str, Any]:
    """An unknown name is an error here, as a warning would scroll away behind the progress bar."""
    pairs = []
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise XGBoostError(f"--param {setting} must be NAME=VALUE, such as max_depth=8.")
        pairs.append((name.strip(), value.strip()))
    values, complaints = params.parse(pairs)
    if complaints:
        raise XGBoostError(complaints[0])
    return values


def parse_budget(memory_limit: str | None, cache_dir: Path | None = None) -> Budget:
    folder = cache_dir and cache_dir.expanduser()
    if folder and not folder.is_dir():
        raise XGBoostError(f"Cannot use --cache-dir {cache_dir}: there is no such folder.")
    if folder and not os.access(folder, os.W_OK):
        raise XGBoostError(f"Cannot use --cache-dir {cache_dir}: permission denied.")
    try:
        return Budget(None if memory_limit is None else parse_size(memory_limit), folder)
    except XGBoostError as error:
        raise XGBoostError(str(error).replace("memory_limit", "--memory-limit")) from None


def check_output(out: Path, tables: Iterable[str], *files: Path) -> None:
    """`out` must be writable, and neither one of `files` nor a file of one of `tables`."""
    target = out.expanduser().resolve()
    if not target.parent.is_dir():
        raise XGBoostError(f"Cannot write --out {out}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise XGBoostError(f"Cannot write --out {out}: it is a folder or a device, not a file.")
    if not all(os.access(path, os.W_OK) for path in (target.parent, target) if path.exists()):
        raise XGBoostError(f"Cannot write --out {out}: permission denied.")
    inputs = [file for table in tables for file in find_source(table).files]
    for file in (*inputs, *(file.expanduser() for file in files)):
        if target.exists() and file.exists() and target.samefile(file):
            raise XGBoostError(f"--out {out} would overwrite the input {file}; name another file.")
