"""Pairs of a reference and a query, from public data sets with the truth in obs["cell_type"]."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

Task = tuple[AnnData, AnnData]  # reference, query

# The tasks on which the defaults were chosen.
TUNING = ["kang", "panc8", "xin_wang", "kang_zheng", "osmfish", "patchseq", "tasic_patchseq"]


@dataclass(frozen=True)
class Tasks:
    """docs/annotation-accuracy.md describes each."""

    folder: Path

    def usual(self) -> Iterator[tuple[str, Task]]:
        yield "kang", self.kang()
        yield "panc8", (self.baron()[0], self.read("pancreas_panc8_small", without="indrop"))
        yield "xin_wang", self.xin_wang()
        yield "kang_zheng", self.kang_zheng()
        yield "osmfish", self.halves("cortex_osmfish")
        yield "patchseq", self.halves("cortex_patchseq")
        yield "tasic_patchseq", self.tasic_patchseq()
        yield "baron", self.baron()
        yield "zheng", self.halves("pbmc_zheng_sorted")
        lines = "celllines_mixology_celseq2", "celllines_mixology_dropseq"
        yield "mixology", (self.read(lines[0]), self.read(lines[1]))
        yield "shallow", self.shallow()
        yield "zheng_kang", self.kang_zheng()[::-1]
        yield "tasic", self.halves("interneurons_tasic")
        yield "worm", self.worm()

    def atlases(self) -> Iterator[tuple[str, Task]]:
        """References alone, and among copies of themselves with shuffled genes and other names."""
        zheng = self.halves("pbmc_zheng_sorted")
        for name, (reference, query), n_others in (
            ("zheng", zheng, 14),
            ("kang", self.kang(), 14),
            ("marrow", self.marrow(), 6),
        ):
            yield name, (reference, query)
            reference.var_names_make_unique()
            query.var_names_make_unique()
            rng, parts = np.random.default_rng(0), [reference]
            for number in range(n_others):
                shuffled = reference.X[:, rng.permutation(reference.n_vars)]
                parts.append(AnnData(shuffled, var=reference.var[[]]))
                parts[-1].obs["cell_type"] = [f"{n} {number}" for n in reference.obs["cell_type"]]
            yield f"{name} in an atlas", (anndata.concat(parts, index_unique="-"), query)

    def novel(self) -> Iterator[tuple[str, Task]]:
        """Queries with types of the same tissue that the reference lacks."""
        yield "xin_wang", self.xin_wang()
        yield "kang_zheng", self.kang_zheng()
        yield "zheng_kang", self.kang_zheng()[::-1]
        yield "tasic_patchseq", self.tasic_patchseq()
        for (reference, query), names in (
            (self.kang(), ["B", "NK cells", "CD16+ Monocytes"]),
            (self.baron(), ["alpha", "ductal", "acinar"]),
        ):
            for name in names:
                yield f"no {name}", (reference[reference.obs["cell_type"] != name].copy(), query)

    def foreign(self) -> Iterator[tuple[str, Task]]:
        """References of blood, and the pancreas's own cells as the query."""
        query, own = self.baron()[0], ["alpha", "beta", "delta", "gamma", "acinar", "ductal"]
        query = query[query.obs["cell_type"].isin(own)].copy()
        yield "kang", (self.kang()[0], query)
        yield "zheng", (self.kang_zheng()[1], query)

    def read(self, name: str, without: str | None = None) -> AnnData:
        data = anndata.read_h5ad(self.folder / f"{name}.h5ad")
        return data if without is None else data[data.obs["batch"] != without].copy()

    def halves(self, name: str) -> Task:
        data = self.read(name)
        return data[0::2].copy(), data[1::2].copy()

    def kang(self) -> Task:
        return self.read("pbmc_kang", "stimulated"), self.read("pbmc_kang", "control")

    def baron(self) -> Task:
        query = self.read("pancreas_baron_human_4donors", without="human1")
        return self.read("pancreas_baron_human1"), query

    def xin_wang(self) -> Task:
        return self.read("pancreas_xin_subset"), self.read("pancreas_wang_subset")

    def shallow(self) -> Task:
        reference, query = self.kang()
        query.X.data[:] = np.random.default_rng(0).binomial(query.X.data.astype(int), 0.2)
        query.X.eliminate_zeros()
        return reference, query

    def kang_zheng(self) -> Task:
        t_cells = dict.fromkeys(["CD4+ T cells", "CD8+ T cells"], "T")
        names = {"CD14+": "CD14+ Monocytes", "B cell": "B", "NK cell": "NK cells", "T cell": "T"}
        query = _relabelled(self.read("pbmc_zheng_sorted"), "cell_type_coarse", names)
        return _relabelled(self.read("pbmc_kang", "stimulated"), "cell_type", t_cells), query

    def tasic_patchseq(self) -> Task:
        reference = _relabelled(self.read("interneurons_tasic"), "family", {"Ndnf": "Lamp5"})
        reference = reference[~reference.obs["cell_type"].isin(["Smad3", "Igtp"])].copy()
        return reference, _relabelled(self.read("cortex_patchseq"), "family", {})

    def two_conditions(self) -> Task:
        """Fresh blood, and cultured blood of which half was given interferon (obs["batch"])."""
        t_cells = dict.fromkeys(["CD4+ T cells", "CD8+ T cells"], "T")
        return self.kang_zheng()[1], _relabelled(self.read("pbmc_kang"), "cell_type", t_cells)

    def marrow(self) -> Task:
        data = self.read("marrow_aml_vangalen")
        even = pd.Categorical(data.obs["donor"]).codes % 2 == 0
        return data[even].copy(), data[~even].copy()

    def worm(self) -> Task:
        data = self.read("worm_embryo")
        even = data.obs["batch"].cat.codes.to_numpy() % 2 == 0
        return data[even].copy(), data[~even].copy()


def _relabelled(data: AnnData, column: str, names: dict[str, str]) -> AnnData:
    data.obs["cell_type"] = data.obs[column].astype(str).replace(names)
    return data
