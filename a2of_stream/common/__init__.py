"""What any stage may use: settings, outputs, threads, processes, Numba and CUDA."""
