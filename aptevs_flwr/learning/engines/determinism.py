"""The process-wide settings under which one seed gives one result, and their undoing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
import torch
from threadpoolctl import ThreadpoolController


def fix_arithmetic() -> None:
    """More threads would change the order of sums, and TF32 is not the float32 that was asked."""
    torch.set_num_threads(1)
    cudnn: Any = torch.backends.cudnn
    # Torch raises when its older switch is read, unless that agrees with the newer ones.
    cudnn.deterministic = True
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def fixed_arithmetic() -> Iterator[None]:
    """For a run inside a user's own process, which gets its settings back."""
    cudnn: Any = torch.backends.cudnn
    threads = torch.get_num_threads()
    flags = cudnn.deterministic, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            fix_arithmetic()
            yield
    finally:
        torch.set_num_threads(threads)
        cudnn.allow_tf32 = "tf32" in flags
        cudnn.deterministic, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = flags
