"""What `tallyboost train` does."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tallyboost.callback import EarlyStopping, EvalsLog, ProgressBar, TrainingCallback
from tallyboost.cli import features, labels
from tallyboost.cli.arguments import check_output, parse_params
from tallyboost.cli.console import say
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.tables.readers import Loaded, read_table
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


def _role(loaded: Loaded, role: str, name: str | None, origin: str) -> tuple[Any, str]:
    """The label, weight or qid column if there is one, and what to call it in a message."""
    own, description = getattr(loaded, role), f"The {role} of {origin}"
    if name is not None and own is not None:
        raise XGBoostError(f"{origin} has its own {role}; leave out --{role}.")
    if name is not None:
        [name] = find_columns([name], loaded.table.column_names, origin)
        description = f"The {role} {name!r} of {origin}"
        return labels.complete(loaded.table[name], description), description
    if own is None and role == "label":
        raise XGBoostError(f"--label must name the column of {origin} to predict.")
    column = None if own is None else labels.complete(pa.chunked_array([own]), description)
    return column, description


def _matrix(
    loaded: Loaded, roles: Roles, wanted: features.Features, task: labels.Task, origin: str
) -> DMatrix:
    label, description = _role(loaded, "label", roles.label, origin)
    label = labels.encode(label, task, description)
    weight, description = _role(loaded, "weight", roles.weight, origin)
    if weight is not None:
        weight = labels.as_numbers(weight, description)
    info = {"label": label, "weight": weight}
    qid, _ = _role(loaded, "qid", roles.qid, origin)
    if qid is not None:
        info["qid"] = qid.to_numpy()
    elif task.objective.startswith("rank:"):
        raise XGBoostError(f"{task.objective} needs --qid, the column of queries in {origin}.")
    if roles.upper is not None:
        [name] = find_columns([roles.upper], loaded.table.column_names, origin)
        upper = labels.as_upper_bounds(loaded.table[name], f"The bound {name!r} of {origin}")
        info |= {"label_lower_bound": label, "label_upper_bound": upper}
    return DMatrix(features.select(loaded.table, wanted, origin), **info)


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


def _load(
    data: str, valid: str | None, roles: Roles, objective: str | None
) -> tuple[list[tuple[DMatrix, str]], features.Features, labels.Task]:
    """The matrices for training and validation; the tables they came from are let go."""
    loaded = read_table(data, categorical=[*roles.categorical, *roles.ignored])
    wanted = _find_features(loaded.table, roles, data)
    label, description = _role(loaded, "label", roles.label, data)
    task = _choose_task(label, roles, objective, description)
    sets = [(loaded, data, "train")]
    if valid is not None:
        text = [*wanted.text, *([roles.label] if roles.label and label.type == "string" else [])]
        columns = wanted.names and [*wanted.names, *roles.about_rows]
        held_out = read_table(valid, categorical=text, columns=columns)
        if isinstance(held_out.table, pa.Table) != isinstance(loaded.table, pa.Table):
            raise XGBoostError(f"Either both {data} and {valid} must be LIBSVM, or neither.")
        if wanted.names is None:  # a rare last feature may be in one LIBSVM file only
            wanted = wanted._replace(width=max(wanted.width, held_out.table.shape[1]))
        sets.append((held_out, valid, "valid"))
    matrices = [(_matrix(part, roles, wanted, task, origin), name) for part, origin, name in sets]
    return matrices, wanted, task


def fit(
    data: str,
    valid: str | None,
    out: Path,
    roles: Roles,
    settings: list[str],
    rounds: int,
    patience: int | None,
    *,
    quiet: bool,
) -> None:
    params = parse_params(settings)
    if patience is not None and valid is None:
        raise XGBoostError("--early-stopping needs --valid, a table to watch.")
    check_output(out, [data] if valid is None else [data, valid])
    matrices, wanted, task = _load(data, valid, roles, params.get("objective"))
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
