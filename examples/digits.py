"""Trains on the handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI)."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tallyboost as xgb

ROUNDS = 300

pixels, digits = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(pixels, digits, random_state=0)
print(f"Training on {len(x_train)} images. The first run also compiles kernels, and caches them.")

train = xgb.QuantileDMatrix(x_train, y_train)
booster = xgb.train(
    {"objective": "multi:softmax", "num_class": 10, "eta": 0.1, "subsample": 0.8},
    train,
    ROUNDS,
    evals=[(xgb.QuantileDMatrix(x_test, y_test, ref=train), "test")],
    verbose_eval=False,
    callbacks=[xgb.callback.ProgressBar(ROUNDS)],
)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.json")
    booster.save_model(path)
    guesses = xgb.Booster(model_file=path).inplace_predict(x_test)
print(f"Saved and reloaded, it reads {(guesses == y_test).mean():.1%} of the test digits right.")
