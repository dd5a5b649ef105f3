"""The formulas that decide what a tree looks like, written once for all backends.

A `@rule` compiles into CPU and CUDA kernels, where it takes scalars. Unless its docstring says
"scalars only", it also runs as plain Python on NumPy and CuPy arrays, which is why rules choose
with `select` and not with `if`.

A rule whose first parameters are `first` and `stop` is a whole step of a job, for that range of
items. `Processor.for_each` runs it on CPU threads or on the GPU.
"""
