"""The entry point, which turns every error and warning into one line on standard error."""

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import typer

from tallyboost.cli.commands import app
from tallyboost.errors import XGBoostError

_COMMAND = typer.main.get_command(app)


def say(message: object) -> None:
    """One line, in which no text from a file can act on the terminal."""
    line = " ".join(str(message).splitlines())
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}")


def _fail(message: object, status: int = 1) -> NoReturn:
    say(f"Error: {message}")
    sys.exit(status)


class _Stopped(BaseException):
    """Holds the number of a signal."""


@contextlib.contextmanager
def _orderly_stops() -> Iterator[None]:
    """Being told to stop unwinds as Ctrl-C does, so caches and half-written files are removed."""

    def stop(number: int, _: Any) -> NoReturn:
        raise _Stopped(number)

    with contextlib.ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            is_main = threading.current_thread() is threading.main_thread()
            if number and is_main and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with warnings.catch_warnings(), _orderly_stops():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            status = _COMMAND(arguments, prog_name="tallyboost", standalone_mode=False)
        except (XGBoostError, OSError) as error:
            _fail(error)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except _Stopped as stopped:
            status = 128 + stopped.args[0]
        except Exception as error:
            if hasattr(error, "format_message"):  # Typer does not export its class of usage errors
                _fail(f"{error.format_message()} See --help.", 2)
            _fail(f"{type(error).__name__}: {error}")
    if status:
        _fail("Interrupted.", status)
