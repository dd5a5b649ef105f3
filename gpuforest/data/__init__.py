"""Which matrix of an AnnData is meant, its gene names, its scale, and its blocks of cells."""
