"""Writing files so that a reader never sees half of one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Writes beside `path`, then renames. A link is followed, and an old file's mode is kept.

    A pipe or a device, such as /dev/stdout, is written to instead: renaming would remove it.
    """
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        with open(target, "wb") as stream:
            yield stream
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: str | os.PathLike[str], content: bytes | bytearray | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
