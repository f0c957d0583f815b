"""Settings of the calling thread, which a booster's own parameters override."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Annotated, Any

import msgspec

from tallyboost.errors import XGBoostError


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    nthread: int = 0
    use_cuda_async_pool: bool = False
    use_rmm: bool = False
    verbosity: Annotated[int, msgspec.Meta(ge=0, le=3)] = 1


_DEFAULT = Config()
current: ContextVar[Config] = ContextVar("config", default=_DEFAULT)


def get_config() -> dict[str, Any]:
    return msgspec.structs.asdict(current.get())


def set_config(**new_config: Any) -> None:
    """`verbosity=0` silences warnings, and `nthread` is the default number of threads."""
    given = {name: value for name, value in new_config.items() if value is not None}
    try:
        config = msgspec.convert(get_config() | given, Config, strict=False)
    except msgspec.ValidationError as error:
        raise XGBoostError(f"{error}. The settings are {', '.join(get_config())}.") from None
    if config.use_rmm or config.use_cuda_async_pool:
        raise XGBoostError(
            "use_rmm and use_cuda_async_pool must be False: GPU memory comes from the driver."
        )
    current.set(config)


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config` until the block ends."""
    before = current.get()
    set_config(**new_config)
    try:
        yield
    finally:
        current.set(before)
