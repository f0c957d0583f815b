"""Telling the user which extra a feature needs, and how to install it."""

import importlib
from typing import Any

from tallyboost.errors import XGBoostError

CUDA = "cuda13", "cuda12"


class MissingExtraError(XGBoostError, ImportError):
    """An optional package is not installed."""


def _pip_command(extra: str) -> str:
    """Lists the extra's own packages, which is right wherever tallyboost itself came from."""
    from importlib import metadata

    packages = [
        requirement.partition(";")[0].strip()
        for installed in list(metadata.distributions(name="tallyboost"))[:1]
        for requirement in installed.requires or ()
        if requirement.replace('"', "'").endswith(f"extra == '{extra}'")
    ]
    return " ".join(["pip install", *(f'"{name}"' for name in packages or [f".[{extra}]"])])


def missing(package: str, purpose: str, *extras: str) -> MissingExtraError:
    """The error for `purpose` lacking `package`, which any one of `extras` would bring."""
    ways = " or ".join(f"the `{extra}` extra ({_pip_command(extra)})" for extra in extras)
    return MissingExtraError(f"{purpose} needs {package}, from {ways}")


def require(module: str, purpose: str, *extras: str) -> Any:
    """Imports `module`. One that is installed but broken raises its own error."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing((error.name or module).partition(".")[0], purpose, *extras) from error
