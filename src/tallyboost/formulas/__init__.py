"""Scalar maths, written once and compiled for both devices.

Whatever reaches the model must round alike everywhere. The GPU fuses `a * b + c` by itself and
the CPU does not, so a product that feeds a sum is spelled `fma(a, b, c)` here, unless the product
is exact (one factor a power of two).
"""
