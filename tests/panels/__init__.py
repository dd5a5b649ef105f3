import pytest

pytest.importorskip("anndata")
