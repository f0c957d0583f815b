"""GPU loops, in Python for numba-cuda-mlir, launched through CuPy.

Kernel modules name `cuda` without importing it: `compiler.py` supplies it when one must be built.
That compiler widens without regard to sign in three places, so kernels index with int64 or uint64,
and convert a value to the array's type before an atomic or a store with several indexes.
"""
