"""`GradientBoostingClassifier` beside LightGBM on cells, at our default depth of 3.

    python -m benchmarks.boosting [FILE.h5ad ...]

The cells are simulated ones of ten types, and then each file's, with its 2,000 most detected genes.
Times are CPU seconds of one thread, binning included and compiling not.
"""

import argparse
import time
from pathlib import Path

import gpuforest
from benchmarks import workloads
from benchmarks.contestants import lightgbm


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.boosting", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="with the labels in obs.cell_type")
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    for file in None, *options.files:
        cells = workloads.most_detected(file) if file else workloads.SIMULATED["boosting"]()
        ours = gpuforest.GradientBoostingClassifier(2, n_jobs=1, random_state=0, backend="cpu")
        ours.fit(cells.X, cells.y).set_params(n_estimators=options.rounds)  # which compiles
        peer = lightgbm(False, options.rounds, 1, 0).set_params(max_depth=3, num_leaves=8)
        print(f"{file or 'Simulated'}: {len(cells.y):,} cells of {len(ours.classes_)} types")
        seconds = []
        for name, model in ("gpuforest", ours), ("LightGBM", peer):
            start = time.process_time()
            model.fit(cells.X, cells.y)
            seconds.append(time.process_time() - start)
            accuracy = model.score(cells.X_test, cells.y_test)
            print(f"  {name}: {seconds[-1]:.1f} s, accuracy {accuracy:.4f}", flush=True)
        print(f"  LightGBM / ours: {seconds[1] / seconds[0]:.2f}")


if __name__ == "__main__":
    main()
