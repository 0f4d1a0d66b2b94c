"""Settings for glibc's malloc that suit long runs of diagnosis. Elsewhere they do nothing."""

import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
"""The numbers of mallopt's parameters, from malloc.h."""


def tune() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Each source has a thread, and threads with heaps of their own never share freed memory.
        mallopt(M_ARENA_MAX, 1)
        # Otherwise each window's temporary arrays go back to the kernel, and are faulted in again.
        mallopt(M_MMAP_THRESHOLD, 16 << 20)
        mallopt(M_TRIM_THRESHOLD, 32 << 20)


def trim() -> None:
    """Give back the holes in the heap, such as a replaced model leaves."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
