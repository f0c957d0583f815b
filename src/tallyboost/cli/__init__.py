"""The `tallyboost` command."""

from tallyboost.cli.console import main

__all__ = ["main"]
