"""Cuts, and tables binned into pages."""
