"""Each row-wise objective, with labels that suit it and the metrics that can judge it."""

import numpy as np
from support import make_table

AFT_METRICS = ["interval-regression-accuracy", "aft-nloglik"]
CASES = {
    "squarederror": ("amounts", {"eval_metric": ["mae", "mape", "mphe", "rmse"]}),
    "squaredlogerror": ("positive", {}),
    "squaredlog1perror": ("positive", {}),
    "pseudohubererror": ("amounts", {"huber_slope": 0.7}),
    "absoluteerror": ("amounts", {"eval_metric": ["quantile", "mae"], "quantile_alpha": 0.3}),
    "quantileerror": ("amounts", {"quantile_alpha": [0.1, 0.5, 0.52, 0.9]}),
    "expectileerror": ("amounts", {"expectile_alpha": [0.1, 0.5, 0.8]}),
    "normal": ("amounts", {}),
    "gamma": ("positive", {"eval_metric": ["gamma-nloglik", "gamma-deviance"]}),
    "tweedie": ("counts", {"tweedie_variance_power": 1.3}),
    "count:poisson": ("counts", {"eval_metric": ["tweedie-nloglik@1", "poisson-nloglik"]}),
    "logistic": ("chances", {}),
    "binary:logistic": ("binary", {"scale_pos_weight": 2.5, "eval_metric": ["error@.7", "error"]}),
    "binary:logitraw": ("binary", {"scale_pos_weight": 0.6}),
    "binary:hinge": ("binary", {}),
    "multi:softprob": ("classes", {"num_class": 4}),
    "multi:softmax": ("classes", {"num_class": 4, "eval_metric": ["merror", "mlogloss"]}),
    **{
        f"survival:aft {noise}": (
            "times",
            {
                "aft_loss_distribution": noise,
                "aft_loss_distribution_scale": scale,
                "eval_metric": AFT_METRICS,
            },
        )
        for noise, scale in (("normal", 1.2), ("logistic", 0.7), ("extreme", 1.5))
    },
}
SEVERAL_LABELS = [
    name
    for name, (kind, _) in CASES.items()
    if kind not in ("classes", "times")
    and name not in ("quantileerror", "expectileerror", "normal")
]


def make_case(name, rows=600, *, weighted=True, n_labels=1):
    """A table on which XGBoost grows the same trees, its matrix arguments, and parameters."""
    kind, params = CASES[name]
    objective = name.split()[0] if ":" in name else f"reg:{name}"
    data, score = make_table(rows, 4, levels=7)
    rng = np.random.default_rng(1)
    if n_labels > 1:
        score = score[:, None] * np.linspace(-1, 1, n_labels) + rng.normal(size=(rows, n_labels))
    time, censoring = np.exp(score / 2), rng.integers(4, size=score.shape)
    label = {
        "amounts": score + 1,
        "positive": time,
        "counts": rng.poisson(time),
        "chances": time / (1 + time),
        "binary": score > 0.3,
        "classes": np.digitize(score, [-1, 0, 1.5]),
    }.get(kind)
    info = {"label": label}
    if kind == "times":
        info = {
            "label_lower_bound": np.choose(censoring, [time, time, 0, time * 0.7]),
            "label_upper_bound": np.choose(censoring, [time, np.inf, time, time * 1.6]),
        }
    if weighted:
        info["weight"] = rng.uniform(0.2, 3, rows) * (rng.random(rows) > 0.05)
    return data, info, {"objective": objective, "max_depth": 3, **params}
