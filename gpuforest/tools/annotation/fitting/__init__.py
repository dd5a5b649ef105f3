"""Fitting a `Reference`. `pipeline.fit_reference` takes the steps in order:

1. `profiles` sums up each type over all of its cells, in each of the `folds`.
2. `families` gathers related types, and each family chooses its markers.
3. A `sample` of each family's cells is read.
4. `members` grows a forest on cells from `simulation`, and fits the `linear` models.
5. Held-out cells give the `blend` its weights, and the `evidence` what is usual for a type.
"""
