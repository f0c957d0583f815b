"""The model attributes in which the estimators and the command line tell each other about data."""

CLASSES = "tallyboost_classes"  # a JSON list of the class labels, in the order of their codes
MISSING = "tallyboost_missing"  # a value other than NaN that meant missing in training
