"""The model attributes that several parts of the package read."""

PARAMS = "tallyboost"  # the parameters that shape trees
CLASSES = "tallyboost_classes"  # a JSON list of the class labels, in the order of their codes
MISSING = "tallyboost_missing"  # a value other than NaN that meant missing in training
