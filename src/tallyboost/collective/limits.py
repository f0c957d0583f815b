"""How long ranks wait for each other, and how often a fit starts again."""

import dataclasses

from tallyboost.errors import XGBoostError


@dataclasses.dataclass
class Config:
    """`timeout` is the most seconds that a rank waits for another that is alive, 1800 by default.

    `retry` is how many times in a row a fit may resume without finishing a round, 3 by default.
    XGBoost's settings for its tracker and ports are refused, since there are none.
    """

    retry: int | None = None
    timeout: float | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: int | None = None
    worker_port: object = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("retry", "timeout") and value is not None:
                raise XGBoostError(f"{name} does not apply: ranks talk over Dask's own ports.")
        if self.retry is not None and self.retry < 0:
            raise XGBoostError(f"retry cannot be negative, but it is {self.retry}.")
        if self.timeout is not None and not self.timeout > 0:
            raise XGBoostError(f"timeout must be positive, but it is {self.timeout}.")

    @property
    def seconds(self) -> float:
        return 1800 if self.timeout is None else self.timeout

    @property
    def retries(self) -> int:
        return 3 if self.retry is None else self.retry
