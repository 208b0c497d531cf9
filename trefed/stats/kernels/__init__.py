"""Compiled loops. Only this package uses raw pointers and LLVM's intrinsics."""

ROWS_FOR_A_KERNEL = 100_000
"""Loading compiled code takes half a second, which a pass over fewer rows would not repay."""
