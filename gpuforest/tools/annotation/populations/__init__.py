"""The populations of a query. One cell cannot show that it is new, and its population can.

1. `metacells` cuts a sample of the query into small groups, and gives every cell the nearest one.
2. `pseudobulks` adds up each metacell's sampled cells, and joins those that do not differ.
3. `novelty` compares each with its nearest type, and with the query's best match for that type.
4. `doublets` looks for two populations that add up to one that is unlike its type.
5. `labels` takes these steps, and decides again which cells keep their label.
6. `table` names the populations, and lists their genes.
"""
