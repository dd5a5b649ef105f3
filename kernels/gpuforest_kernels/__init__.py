"""What a gpuforest backend does: bin a matrix, grow trees, route rows, and boost many targets.

`tables` defines what goes in and out, and `rules` the formulas that decide a tree.
`array`, `cpu` and `cuda` apply those rules in different orders and reach the same bits.
Read `array` first: it is the specification.
"""
