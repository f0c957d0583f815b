"""A dataset's values, kept on the backend for methods that read them in every round."""

from tallyboost.backends.base import Backend
from tallyboost.boosting.ledger import Ledger
from tallyboost.formulas.bundles import Batch, Coded
from tallyboost.formulas.primitives import Array
from tallyboost.model.forest import Forest
from tallyboost.pages.dataset import QuantileDataset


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


def kept_pages(ledger: Ledger, forest: Forest) -> list[list[Batch | Coded]]:
    """As `Dataset.pages`. They last as long as the ledger."""
    dataset, backend = ledger.dataset, ledger.backend
    kept: list[list[Batch | Coded]] = ledger.keep("values", list)
    if kept and any(isinstance(batch, Coded) for batch in kept[0]):
        assert isinstance(dataset, QuantileDataset)
        if not dataset.own_pages(backend).can_answer(forest):
            kept.clear()
    if not kept:
        pages = dataset.pages(ledger.reading, forest, backend)
        kept += [[_lasting(batch, backend) for batch in batches] for batches in pages]
    return kept
