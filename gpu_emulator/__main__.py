"""Run a module or a script on the emulated GPU, as `python` would on a real one."""

import argparse
import runpy
import sys
from pathlib import Path

from gpu_emulator.driver import DEFAULT_BYTES, mock_gpu


def main() -> None:
    parser = argparse.ArgumentParser("python -m gpu_emulator", description=__doc__)
    parser.add_argument("--fast", action="store_true", help="check bounds, but not races")
    parser.add_argument("--memory", type=float, default=DEFAULT_BYTES, help="of the GPU, in bytes")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the target is a module")
    parser.add_argument("target")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    sys.path.insert(1, str(Path(__file__).parents[1] / "kernels"))
    mock_gpu()
    from gpu_emulator.gpu import plug_in

    plug_in(int(options.memory), check_races=not options.fast)
    sys.argv = [options.target, *options.arguments]
    if options.is_module:
        runpy.run_module(options.target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(options.target, run_name="__main__")


if __name__ == "__main__":
    main()
