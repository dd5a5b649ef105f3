"""Results as a table, as JSON and as a plot."""

import json
import platform
from pathlib import Path

import pandas as pd
import psutil

from gpuforest import doctor
from gpuforest.files import replacing
from gpuforest_kernels.cpu.clock import PHASES

_PEERS = "scikit", "ydf", "cuml", "xgboost", "lightgbm"
_PACKAGES = ("gpuforest", "numpy", "scipy", "numba", "cupy", *_PEERS)
_FORMATS = {
    "fit_s": ("fit s", "{:.2f}"),
    "fit_ratio": ("/ ours", "{:.1f}"),
    "predict_s": ("predict s", "{:.3f}"),
    "predict_ratio": ("/ ours ", "{:.1f}"),
    "first_call_s": ("first call s", "{:.1f}"),
    "peak_mb": ("peak MB", "{:.0f}"),
    "accuracy": ("accuracy", "{:.4f}"),
    "macro_f1": ("macro-F1", "{:.4f}"),
    "r2": ("R^2", "{:.4f}"),
}
_PHASES = {
    **{f"{phase}_s": (f"{phase} s", "{:.2f}") for phase in ("check", "bin", "grow", "transpose")},
    **{f"grow: {phase}_s": (f"{phase} thread s", "{:.2f}") for phase in PHASES},
}


def with_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """Each time over that of our fastest backend on the same workload."""
    ours = results[results["contestant"].str.startswith("gpuforest")].groupby("workload")
    for phase in "fit", "predict":
        best = results["workload"].map(ours[f"{phase}_s"].min())
        results = results.assign(**{f"{phase}_ratio": results[f"{phase}_s"] / best})
    return results


def table(results: pd.DataFrame, phases: bool) -> str:
    shown = pd.DataFrame(index=pd.MultiIndex.from_arrays([results["workload"], _names(results)]))
    for name, (title, form) in (_FORMATS | (_PHASES if phases else {})).items():
        if name in results:
            shown[title] = results[name].map(form.format, na_action="ignore").to_numpy()
    note = (
        "\n* ran fewer trees: its times are scaled up, and its scores are of that smaller forest."
    )
    return shown.to_string(na_rep="") + note * bool((results["trees_run"] < results["trees"]).any())


def _names(results: pd.DataFrame) -> pd.Series:
    marks = (results["trees_run"] < results["trees"]).map({True: " *", False: ""})
    return (results["contestant"] + marks).rename("contestant")


def machine() -> dict[str, object]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": names[0] if names else platform.processor(),
        "devices": list(doctor.devices()),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "python": platform.python_version(),
        "versions": doctor.versions(_PACKAGES),
    }


def write_json(results: pd.DataFrame, settings: dict[str, object], path: Path) -> None:
    rows = [row.dropna().to_dict() for _, row in results.round(4).iterrows()]
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({**machine(), **settings, "results": rows}, indent=1) + "\n")


def write_plot(results: pd.DataFrame, threads: int, path: Path) -> None:
    from matplotlib.figure import Figure

    groups = results.groupby("workload", sort=False)
    n_columns = min(len(groups), 2)
    n_rows = -(-len(groups) // n_columns)
    figure = Figure(figsize=(5.5 * n_columns, 0.5 + 1.9 * n_rows), layout="constrained")
    figure.suptitle(f"Seconds to fit, {threads} threads (* scaled up from fewer trees)")
    for number, (workload, rows) in enumerate(groups, 1):
        axes, rows = figure.add_subplot(n_rows, n_columns, number), rows.sort_values("fit_s")
        ours = rows["contestant"].str.startswith("gpuforest")
        bars = axes.barh(
            _names(rows), rows["fit_s"], color=ours.map({True: "#1b7f79", False: "#aaa"})
        )
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set_title(str(workload), loc="left", parse_math=False)
        axes.set(xticks=[], xlim=(0, 1.15 * rows["fit_s"].max()))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)
