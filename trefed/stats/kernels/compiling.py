"""Compiling a loop with numba, and keeping the machine code wherever that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

Loop = TypeVar("Loop", bound=Callable[..., Any])


class _Cache(FunctionCache):
    """A full disk, or a folder that has gone, costs only the time to compile again."""

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, code)  # type: ignore[no-untyped-call]


def kernel(**options: Any) -> Callable[[Loop], Loop]:
    """Compile at the first call, without the GIL. The options are those of numba's `njit`."""

    def compile_later(loop: Loop) -> Loop:
        compiled = njit(nogil=True, **options)(loop)
        # numba raises this where it can write to none of its cache folders.
        with suppress(RuntimeError):
            compiled._cache = _Cache(loop)  # type: ignore[no-untyped-call]
        return cast(Loop, compiled)

    return compile_later
