"""What `tallyboost predict` does."""

import contextlib
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from tallyboost.booster import Booster
from tallyboost.cli import features
from tallyboost.cli.arguments import check_output, parse_params
from tallyboost.cli.console import say
from tallyboost.errors import XGBoostError
from tallyboost.files import replacing
from tallyboost.matrix import DMatrix
from tallyboost.model.attributes import CLASSES, MISSING
from tallyboost.params import Params
from tallyboost.storage.budget import Budget
from tallyboost.tables.readers import stream_table

# Spreadsheets run a cell that starts like this as a formula, even in quotes.
_FORMULA = r"^([\t\r\n]|\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}])"
_SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"
_EXAMPLES = re.compile(r": | \(such as \[.*?\]\)(?:, |\.$)")


def _stored(booster: Booster, attribute: str) -> Any:
    return json.loads(booster.attr(attribute) or "null")


def _features_of(booster: Booster) -> features.Features:
    names, kinds = booster.feature_names, booster.feature_types
    text = [name for name, kind in zip(names or (), kinds or (), strict=False) if kind == "c"]
    return features.Features(booster.num_features(), names, text, _stored(booster, features.DATES))


def _names(params: Params, width: int) -> list[str]:
    if params.objective == "reg:normal":
        return ["mean", "log_variance"]
    for family in ("quantile", "expectile"):
        alphas = getattr(params, f"{family}_alpha")
        if params.objective == f"reg:{family}error" and len(set(alphas)) == width > 1:
            return [f"{family}_{np.float32(alpha)!s}" for alpha in alphas]
    return [f"prediction_{index}" for index in range(width)] if width > 1 else ["prediction"]


def _as_table(booster: Booster, outputs: NDArray[np.float32]) -> pa.Table:
    """`outputs` is [row, output]. A classifier gives its likeliest class, then probabilities."""
    params, width = booster._state.params, outputs.shape[1]
    objective, classes = params.objective, _stored(booster, CLASSES)
    if not objective.startswith("multi:") and (width > 1 or not objective.startswith("binary:")):
        return pa.table(list(outputs.T), names=_names(params, width))
    if objective in ("multi:softmax", "binary:hinge", "binary:logitraw"):
        is_raw = objective == "binary:logitraw"
        codes = (outputs[:, 0] > 0 if is_raw else outputs[:, 0]).astype(np.int64)
        chosen = np.array(classes).take(codes, mode="clip") if classes else codes
        return pa.table({"prediction": chosen} | ({"margin": outputs[:, 0]} if is_raw else {}))
    if objective == "binary:logistic":
        outputs = np.hstack([1 - outputs, outputs])
    classes = classes or list(range(outputs.shape[1]))
    outputs = outputs[:, : len(classes)]  # a binary model may have seen one class only
    columns = {"prediction": np.array(classes)[outputs.argmax(axis=1)]}
    for value, probabilities in zip(classes, outputs.T, strict=True):
        name = str(value).lower() if isinstance(value, bool) else value
        columns[f"probability_{name}"] = probabilities
    return pa.table(columns)


def _without_formulas(table: pa.Table) -> pa.Table:
    """Text that a spreadsheet would run gets an apostrophe before it, which keeps it text."""
    if (text := table[0]).type == pa.string():
        harmless = pc.match_substring_regex(text, _SIGNED_NUMBER)
        text = pc.if_else(harmless, text, pc.replace_substring_regex(text, _FORMULA, r"'\1"))
        table = table.set_column(0, table.column_names[0], text)
    return table


def _predictions(booster: Booster, data: str, batch_bytes: int) -> Iterator[pa.Table]:
    """A warning that several batches give, if with other examples, is shown once."""
    wanted, missing, shown = _features_of(booster), _stored(booster, MISSING), set[str]()
    rounds = 0 if booster.attr("best_iteration") is None else booster.best_iteration + 1
    step = batch_bytes // (16 * max(booster._state.params.num_class, 2)) + 1  # rows of output
    for batch in stream_table(data, batch_bytes, categorical=wanted.text, columns=wanted.names):
        table = features.select(batch.table, wanted, data)
        for start in range(0, table.shape[0], step):
            with warnings.catch_warnings(record=True) as caught:
                matrix = DMatrix(table[start : start + step], missing=missing)
                outputs = booster.predict(matrix, iteration_range=(0, rounds), strict_shape=True)
            for warning in caught:
                if not (topics := set(_EXAMPLES.split(str(warning.message)))) <= shown:
                    shown |= topics
                    warnings.warn(warning.message, stacklevel=1)
            yield _as_table(booster, outputs)


WRITERS = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}


def predict(
    model: Path, data: str, out: Path, settings: list[str], budget: Budget, *, quiet: bool
) -> None:
    params = parse_params(settings)
    if unused := set(params) - {"device", "nthread"}:
        raise XGBoostError(f"predict takes --param device and nthread only, not {min(unused)}.")
    check_output(out, [data], model)
    if (suffix := out.suffix.lower()) not in WRITERS:
        raise XGBoostError(f"--out {out} must end in {' or '.join(WRITERS)}.")
    booster = Booster(params, model_file=model)
    writer, n_rows = None, 0
    with replacing(out) as file, contextlib.ExitStack() as stack:
        for table in _predictions(booster, data, budget.batch_bytes):
            writer = writer or stack.enter_context(WRITERS[suffix](file, table.schema))
            writer.write_table(_without_formulas(table) if suffix == ".csv" else table)
            n_rows += len(table)
    if not quiet:
        say(f"Saved {out}: {n_rows:,} rows.")
