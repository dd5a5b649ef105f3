"""AnnData in and out: genes, scale, markers, the hierarchy of cell types, and annotation."""
