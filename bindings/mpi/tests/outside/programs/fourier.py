"""Transforms an array of three dimensions, which is cut into pencils, there and back."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

comm = MPI.COMM_WORLD
transform = PFFT(comm, (30, 34, 38), dtype=float, grid=(2, 2))
wave = newDistArray(transform, False)
x, y, z = np.ogrid[wave.local_slice()]
wave[:] = np.exp(np.sin(0.3 * x + 0.1 * y * y) * np.cos(0.7 * z))
spectrum = transform.forward(wave).copy()
assert np.allclose(transform.backward(spectrum), wave)
energies = comm.gather(float((abs(spectrum) ** 2).sum()))
if comm.rank == 0:
    print(*energies, sep="\n")
