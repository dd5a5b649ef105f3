"""Whole analyses, each a thin plan over `data` and the estimators or the engine."""
