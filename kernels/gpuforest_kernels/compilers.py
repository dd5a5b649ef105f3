"""Numba's CPU compiler, without the work that our kernels do not need.

A kernel is made of up to a hundred small *steps*, which only compiled code calls. Left to itself,
Numba optimises each step together with all the steps under it, three times over, and makes machine
code of it that never runs. Here a step stops at LLVM's intermediate code, and the kernel that it
ends up in is optimised once, as a whole. That saves a third of the wait before a first fit.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_steps: dict[tuple[Any, ...], Any] = {}  # what was compiled, by function and types of arguments


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """The collector would go through a compiler's millions of live objects again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class KernelCompiler(Compiler):
    """For a function that Python calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.library = _KernelLibrary(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        with without_garbage_collection():
            return super().compile_extra(function)


class StepCompiler(Compiler):
    """For a function whose compiled form only other compiled functions call."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        key = function, tuple(state.args)
        if key not in _steps:
            state.flags.no_compile = state.flags.no_cfunc_wrapper = True
            state.library = _StepLibrary(state.targetctx.codegen(), function.__qualname__)
            # Callers look a function up by its entry point. Without machine code there is none,
            # so any built-in that equals no other stands in for it.
            step = _steps[key] = super().compile_extra(function)._replace(entry_point=[].clear)
            state.targetctx.insert_user_function(step.entry_point, step.fndesc, [step.library])
        return _steps[key]._replace(metadata={})  # in which each caller notes its own timings


class _KernelLibrary(JITCodeLibrary):
    """Code that is optimised in one run, when all of its steps have been linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        # Most loops of a small node run a few times. Unrolled, they mispredict more branches.
        options.loop_unrolling = options.loop_interleaving = False
        builder = binding.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _StepLibrary(_KernelLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
