"""How much memory a matrix may use, and the disk cache for what does not fit."""
