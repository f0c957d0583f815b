"""The one exception that bad input raises."""


class XGBoostError(ValueError):
    """A bad parameter, table or model file. Named as in XGBoost so that handlers keep working."""
