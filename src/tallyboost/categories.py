"""What `get_categories` returns."""

from typing import Any

from tallyboost import extras
from tallyboost.model.schema import Schema


class Categories:
    """Each feature's categories in order of code. Pass it as `feature_types` to share the types."""

    def __init__(self, schema: Schema, names: list[str] | None) -> None:
        self._names = names or [str(feature) for feature in range(schema.n_features)]
        self._values = {
            f: own.values for f, own in schema.categories.items() if own.values is not None
        }
        self.feature_types = [
            "c" if f in schema.categories else "q" for f in range(schema.n_features)
        ]

    def empty(self) -> bool:
        return not self._values

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each feature's name, with a pyarrow array or None."""
        pyarrow = extras.require("pyarrow", "to_arrow", "files")
        arrays = {feature: pyarrow.array(values) for feature, values in self._values.items()}
        return [(name, arrays.get(feature)) for feature, name in enumerate(self._names)]
