"""Labels, genes and scale, settled once before anything is fitted or predicted."""
