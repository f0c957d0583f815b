"""The commands' arguments and help. Each imports what does its work only when it runs."""

import functools
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from tallyboost.extras import require

app = Typer(
    help="Train gradient-boosted trees on a table in files, and predict with them.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str, Argument(metavar="DATA", help="A Parquet, Arrow, CSV or LIBSVM file, glob or folder.")
]
Params = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="An XGBoost parameter; can be repeated.")
]
MemoryLimit = Annotated[
    str | None, Option(metavar="SIZE", help="Such as 2GB; without it, what is free.")
]


def _hush(context: Context, quiet: bool) -> bool:
    """Keeps back the notice that kernels are being compiled, until the command ends."""
    if quiet:
        logger = logging.getLogger("tallyboost")
        context.call_on_close(functools.partial(logger.setLevel, logger.level))
        logger.setLevel(logging.ERROR)
    return quiet


Quiet = Annotated[bool, Option("--quiet", callback=_hush, help="Print only warnings and errors.")]


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The model: JSON if .json, else UBJSON.")],
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="What to predict; LIBSVM files have their own.")
    ] = None,
    valid: Annotated[
        str | None, Option(metavar="DATA", help="A table to score after each round.")
    ] = None,
    param: Params = None,
    rounds: Annotated[int, Option(min=1, metavar="N", help="Boosting rounds.")] = 100,
    early_stopping: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Keep the best round once N more are no better."),
    ] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="The rows' weights.")] = None,
    upper: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Survival: the time lies between the label and this."),
    ] = None,
    qid: Annotated[
        str | None, Option(metavar="COLUMN", help="Ranking: the query of each row.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Not a feature; can be repeated.")
    ] = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Categories, whatever they look like; can be repeated."),
    ] = None,
    memory_limit: MemoryLimit = None,
    cache_dir: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to keep what does not fit in memory.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train a model. The objective follows the label unless --param objective=... is given."""
    require("pyarrow", "tallyboost train", "files")
    from tallyboost.cli import arguments, fitting

    roles = fitting.Roles(label, weight, upper, qid, ignore or [], categorical or [])
    budget = arguments.parse_budget(memory_limit, cache_dir)
    fitting.fit(data, valid, out, roles, param or [], rounds, early_stopping, budget, quiet=quiet)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A JSON or UBJSON model.")],
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="The predictions: .csv or .parquet.")],
    param: Params = None,
    memory_limit: MemoryLimit = None,
    quiet: Quiet = False,
) -> None:
    """Write a prediction for each row of DATA, in order."""
    require("pyarrow", "tallyboost predict", "files")
    from tallyboost.cli import arguments, predicting

    predicting.predict(
        model, data, out, param or [], arguments.parse_budget(memory_limit), quiet=quiet
    )


@app.command()
def warmup(
    device: Annotated[
        str, Option(metavar="NAME", help="cpu, or cuda for the GPU's kernels as well.")
    ] = "cpu",
) -> None:
    """Compile the kernels that most fits and predictions use, as for a container image."""
    from tallyboost.cli.warmup import warm_up

    warm_up(device)
