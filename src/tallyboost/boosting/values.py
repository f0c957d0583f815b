"""A dataset's values, kept on the backend for methods that read them in every round."""

from tallyboost.backends.base import Backend
from tallyboost.boosting.ledger import Ledger
from tallyboost.formulas.bundles import Batch, Coded
from tallyboost.formulas.primitives import Array
from tallyboost.model.forest import Forest
from tallyboost.pages.dataset import Pages, QuantileDataset


def _lasting(batch: Batch | Coded, backend: Backend) -> Batch | Coded:
    """On a GPU, one batch overwrites the last."""
    if isinstance(batch, Coded) or backend.device == "cpu":
        return batch

    def copy(array: Array) -> Array:
        own = backend.empty(array.shape, array.dtype)
        backend.write(own, array)
        return own

    arrays = "values", "starts", "indices", "absent"
    return batch._replace(**{name: copy(getattr(batch, name)) for name in arrays})


def kept_pages(ledger: Ledger, forest: Forest) -> Pages:
    """As `Dataset.pages`. What there is room for lasts as long as the ledger."""
    dataset, backend = ledger.dataset, ledger.backend
    kept: list[list[Batch | Coded]] = ledger.keep("values", list)
    if kept:
        return kept
    pages = dataset.pages(ledger.reading, forest, backend, ledger.keep("feeds", dict))
    is_raw = not isinstance(dataset, QuantileDataset) and not dataset.is_streamed
    if not (is_raw and dataset.budget.keeps(8 * dataset.n_stored, backend)):
        return pages
    kept += [[_lasting(batch, backend) for batch in batches] for batches in pages]
    return kept
