"""Where kernels run. `base.Backend` is the protocol; `cpu` and `cuda` hold the loops."""
