"""SHAP values and their interactions."""
