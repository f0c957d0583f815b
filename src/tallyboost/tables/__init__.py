"""Users' arrays, checked and cut into batches."""
