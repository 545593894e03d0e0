from concurrent.futures import ThreadPoolExecutor, wait

import numba
import torch

from a2of_stream.engine.backends.export import export


def test_a_kernel_that_another_thread_first_calls_during_an_export_still_compiles():
    kernel, calls = numba.njit(lambda x: max(min(x, 5), 0)), []

    class Graph(torch.nn.Module):
        def forward(self, x):
            calls.append(thread.submit(kernel, 7))
            wait(calls, 0.3)
            return x + 1

    with ThreadPoolExecutor(1) as thread:
        export(Graph(), [torch.zeros(1)])
    assert calls[0].result() == 5
