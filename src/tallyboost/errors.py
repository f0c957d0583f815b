"""The one exception that bad input raises."""


def type_of(value: object) -> str:
    """With its module, since XGBoost's own classes have the names of ours."""
    kind = type(value)
    return f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")


class XGBoostError(ValueError):
    """A bad parameter, table or model file. Named as in XGBoost so that handlers keep working."""
