"""A trained model as flat arrays, and XGBoost's file formats for it."""
