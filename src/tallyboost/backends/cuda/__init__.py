"""GPU loops, in Python for numba-cuda-mlir, launched through CuPy.

Kernel modules name `cuda` without importing it: `compiler.py` supplies it when one must be built.
Code that it compiles, formulas included, must step around four of its faults:

- `len` of an array with several axes gives its size, so write `shape[0]`.
- Shared arrays of fixed size fail in a called function, so use the dynamic one.
- A short unsigned index is sign-extended, so index with signed integers or uint64.
- An atomic, or a store with several indexes, widens its value without regard to sign, so convert
  the value to the array's type first.
"""
