"""The folder of compiled kernels, which any number of processes may share, or only read.

It has a subfolder for each *edition* of the package, so an upgrade never meets old code.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import time
from pathlib import Path

import platformdirs

from tallyboost import config
from tallyboost.files import replace_file

EDITION_DIGITS = 16
ENTRY_DIGITS = 32
KEPT_SECONDS = 30 * 24 * 3600  # since another edition's last use; other environments may share


def find_folder() -> Path | None:
    """None for a user who has no home and has named no folder."""
    if named := os.environ.get("TALLYBOOST_CACHE_DIR"):
        return Path(os.path.expanduser(named))
    try:
        usual = platformdirs.user_cache_path("tallyboost")
    except RuntimeError:
        return None
    return usual if usual.is_absolute() else None


def read(path: Path) -> bytes | None:
    """None if the entry is absent or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path.parent)
    return content if checksum == hashlib.sha256(content).hexdigest().encode() else None


def write(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # a full disk costs the next process a compilation
        replace_file(path, b"\n".join([hashlib.sha256(content).hexdigest().encode(), content]))


def is_writable(edition: Path) -> bool:
    """Makes the folder, which other users can read: an image is seldom run by its builder."""
    with contextlib.suppress(OSError):
        edition.mkdir(mode=0o755, parents=True, exist_ok=True)
    return os.path.isdir(edition) and os.access(edition, os.W_OK)


def _drop_unused_editions(current: Path) -> None:
    """The user may have named a folder with other things in it, so names must be exactly ours."""
    for edition in set(current.parent.glob("[0-9a-f]" * EDITION_DIGITS)) - {current}:
        with contextlib.suppress(OSError):
            ours = {*edition.glob("[0-9a-f]" * ENTRY_DIGITS), *edition.glob(".*.partial")}
            if time.time() - edition.stat().st_mtime > KEPT_SECONDS and ours == {
                *edition.iterdir()
            }:
                shutil.rmtree(edition)


@functools.cache
def start_compiling(edition: Path | None) -> None:
    """Once in a process: says why there is a wait, and tidies up."""
    import logging

    if edition and is_writable(edition):
        _drop_unused_editions(edition)
        outlook = f"Later runs will find them in {edition.parent}."
    else:
        outlook = "So will every run, unless TALLYBOOST_CACHE_DIR names a folder it can write to."
    if config.current.get().verbosity:
        logging.getLogger("tallyboost").warning("tallyboost is compiling kernels. %s", outlook)
