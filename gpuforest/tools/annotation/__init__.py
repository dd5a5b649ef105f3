"""Cell-type annotation.

A model has three levels. A `CellTypeModel` has a `Reference` for each data set that it learned, and
that has a `Classifier` for each family of related types.

| Stage | Modules |
|---|---|
| The public calls | `annotation`, `training`, `parameters`, `hardware` |
| Labels, genes and scale, settled once | `inputs/`, and `cells`, which reads blocks of molecules |
| Fitting | `fitting/`, and `synonyms` for several references |
| The model | `model`, `reference`, `classifier`, `similarity`, `hierarchy` |
| One cell's type and label | `prediction` |
| The populations of a query | `populations/` |
| Validation | `holding_out`, `validation`, `curve`, `evaluation` |
| Results | `results`, `checks`, `markers`, `explanation`, `clusters` |
| The file | `records` |

All work that grows with the cells is in `gpuforest_kernels.rules.molecules` and `cell_types`, which
CPU threads and the GPU both run.
"""
