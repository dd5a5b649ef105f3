"""Files into AnnData, and results into files. Nothing here knows of forests."""
