"""Binning the sparse block of a page, a row at a time."""

from tallyboost.formulas.binning import code_of, mark, stored_value
from tallyboost.formulas.bundles import Batch, Bins, Page
from tallyboost.formulas.primitives import Array, Int, at, compiled


@compiled
def encode_sparse(_: Int, row: Int, batch: Batch, bins: Bins, page: Page, marks: Array) -> None:
    position = page.starts[batch.start + row]
    for entry in range(batch.starts[row], batch.starts[row + 1]):
        feature = batch.indices[at(entry)]
        if page.place[at(feature)] < -page.wide.shape[1]:
            value = stored_value(batch, entry)
            page.cells[at(position)] = bins.offsets[at(feature)] + code_of(bins, feature, value)
            mark(marks, feature, value)
            position += 1
