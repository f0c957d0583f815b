"""What `tallyboost train` does."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.callback import EarlyStopping, EvalsLog, ProgressBar, TrainingCallback
from tallyboost.cli import features, labels
from tallyboost.cli.arguments import check_output, parse_params
from tallyboost.cli.console import say
from tallyboost.cli.inputs import Input
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.storage.budget import LEAST_LIMIT, Budget
from tallyboost.tables.readers import size_of
from tallyboost.tables.readers.names import find_columns
from tallyboost.training import train


class Roles(NamedTuple):
    """The columns that the options name."""

    label: str | None
    weight: str | None
    upper: str | None
    qid: str | None
    ignored: list[str]
    categorical: list[str]

    @property
    def about_rows(self) -> list[str]:
        names = self.label, self.weight, self.upper, self.qid
        return [name for name in names if name is not None]


def _find_features(table: Any, roles: Roles, origin: str) -> features.Features:
    others = [*roles.about_rows, *roles.ignored]
    if not isinstance(table, pa.Table):
        if others or roles.categorical:
            raise XGBoostError(
                f"{origin} is LIBSVM, which has its own labels and no column names; leave out "
                "--label, --weight, --upper, --qid, --ignore and --categorical."
            )
        return features.Features(table.shape[1], None, (), None)

    def spelled(names: list[str]) -> set[str]:
        return {find_columns([name], table.column_names, origin)[0] for name in names}

    left_out, forced = spelled(others), spelled(roles.categorical)
    kinds = {field.name: field.type for field in table.schema if field.name not in left_out}
    if not kinds:
        raise XGBoostError(f"{origin} has no columns left to be features.")
    text = [name for name, kind in kinds.items() if name in forced or features.is_text(kind)]
    dates = [name for name, kind in kinds.items() if pa.types.is_temporal(kind)]
    return features.Features(len(kinds), list(kinds), text, [n for n in dates if n not in text])


def _role(table: Input, role: str, name: str | None) -> tuple[Any, str]:
    """The label, weight or qid column if there is one, and what to call it in a message."""
    origin = table.origin
    own, description = getattr(table.rows, role), f"The {role} of {origin}"
    if name is not None and own is not None:
        raise XGBoostError(f"{origin} has its own {role}; leave out --{role}.")
    if name is not None:
        column, name = table.column(name)
        description = f"The {role} {name!r} of {origin}"
        return labels.complete(column, description), description
    if own is None and role == "label":
        raise XGBoostError(f"--label must name the column of {origin} to predict.")
    column = None if own is None else labels.complete(pa.chunked_array([own]), description)
    return column, description


def _about_rows(table: Input, roles: Roles, task: labels.Task) -> dict[str, Any]:
    label, description = _role(table, "label", roles.label)
    info = {"label": labels.encode(label, task, description)}
    weight, description = _role(table, "weight", roles.weight)
    if weight is not None:
        info["weight"] = labels.as_numbers(weight, description)
    qid, _ = _role(table, "qid", roles.qid)
    if qid is not None:  # text is numbered, or each row would hold a Python string
        info["qid"] = (pc.index_in(qid, qid.unique()) if qid.type == "string" else qid).to_numpy()
    elif task.objective.startswith("rank:"):
        raise XGBoostError(
            f"{task.objective} needs --qid, the column of queries in {table.origin}."
        )
    if roles.upper is not None:
        column, name = table.column(roles.upper)
        upper = labels.as_upper_bounds(column, f"The bound {name!r} of {table.origin}")
        info |= {"label_lower_bound": info["label"], "label_upper_bound": upper}
    return info


def _choose_task(label: Any, roles: Roles, objective: str | None, description: str) -> labels.Task:
    if objective is None and roles.upper is not None:
        return labels.Task("survival:aft", None, "as --upper is given")
    if objective is None and roles.qid is not None:
        return labels.Task("rank:ndcg", None, "as --qid is given")
    if objective == "survival:aft" and roles.upper is None:
        raise XGBoostError("survival:aft needs --upper, the column of the times' upper bounds.")
    if objective != "survival:aft" and roles.upper is not None:
        raise XGBoostError(f"--upper is for survival:aft, not {objective}.")
    return labels.choose_task(label, objective, description)


def _share(budget: Budget, sources: list[str]) -> list[Budget | None]:
    """Each table's part of the limit, by its size; None if they are to be read whole."""
    sizes = [size_of(source) + 1 for source in sources]
    if budget.limit is None:
        return [None if budget.holds(sum(sizes)) else budget] * len(sources)
    parts = [max(budget.limit * size // sum(sizes), LEAST_LIMIT) for size in sizes]
    return [Budget(part, budget.prefix) for part in parts]


def _binning(params: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of a `QuantileDMatrix`, unless training needs raw values."""
    if params.get("booster") == "gblinear" or "updater" in params:
        return None
    if params.get("tree_method", "auto") not in ("auto", "hist"):
        return None
    return {name: params.get(name) for name in ("max_bin", "device", "nthread")}


def _load(
    sources: list[str], roles: Roles, params: dict[str, Any], budget: Budget, stack: ExitStack
) -> tuple[list[tuple[DMatrix, str]], features.Features, labels.Task]:
    """The matrices for training and validation, which `stack` closes."""
    data, budgets = sources[0], _share(budget, sources)
    table = Input(data, budgets[0], roles.about_rows, [*roles.categorical, *roles.ignored])
    wanted = _find_features(table.head, roles, data)
    label, description = _role(table, "label", roles.label)
    task = _choose_task(label, roles, params.get("objective"), description)
    sets = {"train": table}
    for valid in sources[1:]:
        text = [*wanted.text, *([roles.label] if roles.label and label.type == "string" else [])]
        columns = wanted.names and [*wanted.names, *roles.about_rows]
        held_out = sets["valid"] = Input(valid, budgets[1], roles.about_rows, text, columns)
        if held_out.is_libsvm != table.is_libsvm:
            raise XGBoostError(f"Either both {data} and {valid} must be LIBSVM, or neither.")
        if wanted.names is None:  # a rare last feature may be in one LIBSVM file only
            wanted = wanted._replace(width=max(wanted.width, held_out.head.shape[1]))
    del label
    matrices, binning = [], _binning(params)
    for name, part in sets.items():
        matrix = stack.enter_context(part.matrix(wanted, _about_rows(part, roles, task), binning))
        matrices.append((matrix, name))
        binning = binning and binning | {"ref": matrix}
    return matrices, wanted, task


def fit(
    data: str,
    valid: str | None,
    out: Path,
    roles: Roles,
    settings: list[str],
    rounds: int,
    patience: int | None,
    budget: Budget,
    *,
    quiet: bool,
) -> None:
    params = parse_params(settings)
    if patience is not None and valid is None:
        raise XGBoostError("--early-stopping needs --valid, a table to watch.")
    sources = [data] if valid is None else [data, valid]
    check_output(out, sources)
    with ExitStack() as stack:
        matrices, wanted, task = _load(sources, roles, params, budget, stack)
        _train(matrices, wanted, task, params, rounds, patience, out, quiet=quiet)


def _train(
    matrices: list[tuple[DMatrix, str]],
    wanted: features.Features,
    task: labels.Task,
    params: dict[str, Any],
    rounds: int,
    patience: int | None,
    out: Path,
    *,
    quiet: bool,
) -> None:
    dtrain, params["objective"] = matrices[0][0], task.objective
    n_classes = len(task.classes or ()) if task.objective.startswith("multi:") else 0
    if params.setdefault("num_class", n_classes) != n_classes:
        raise XGBoostError(
            f"num_class={params['num_class']} does not fit {task.objective} with this label; "
            "leave it out, and the classes are counted."
        )

    callbacks: list[TrainingCallback] = []
    if not quiet:
        say(f"Rows: {dtrain.num_row():,}. Features: {wanted.width:,}.")
        if wanted.text:
            say(f"Categorical: {', '.join(wanted.text)}.")
        say(f"Objective: {task.objective}, {task.reason}.")
        callbacks.append(ProgressBar(rounds))
    if patience is not None:
        callbacks.append(EarlyStopping(rounds=patience, save_best=True))
    history: EvalsLog = {}
    booster = train(
        params,
        dtrain,
        rounds,
        evals=matrices[-1:],
        evals_result=history,
        verbose_eval=False,
        callbacks=callbacks,
    )
    booster.set_attr(**task.attributes())
    if wanted.dates is not None:
        booster.set_attr(**{features.DATES: json.dumps(wanted.dates)})
    booster.save_model(out)
    if not quiet:
        kept = booster.num_boosted_rounds()
        scores = "".join(
            f", {name}-{metric} {values[kept - 1]:.5g}"
            for name, metrics in history.items()
            for metric, values in metrics.items()
        )
        say(f"Saved {out}: {kept} rounds{scores}.")
