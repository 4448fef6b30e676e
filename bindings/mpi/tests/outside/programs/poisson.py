"""Solves Poisson's equation on a square of `-side` points, with the solver that PETSc's options choose."""

import sys

import numpy as np
import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc

options = PETSc.Options()
side = options.getInt("side", 48)
load = PETSc.Vec().createMPI(side * side)
rows = np.arange(*load.getOwnershipRange(), dtype=PETSc.IntType)
load.setArray(1 + np.sin(rows / 7))
steps = np.array([-side, -1, 0, 1, side], dtype=PETSc.IntType)
columns = rows[:, None] + steps
inside = (
    (columns >= 0)
    & (columns < side * side)
    & ((abs(steps) == side) | (columns // side == rows[:, None] // side))
)
ends = np.concatenate([[0], inside.sum(axis=1).cumsum()]).astype(PETSc.IntType)
values = np.broadcast_to(np.where(steps == 0, 4.0, -1.0), columns.shape)
matrix = PETSc.Mat().createAIJ(
    [load.sizes, load.sizes], csr=(ends, columns[inside], values[inside])
)

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setTolerances(rtol=1e-11)
solver.setFromOptions()
solution = load.duplicate()
for _ in range(options.getInt("solves", 1)):
    solver.solve(load, solution)
assert solver.is_converged
PETSc.Sys.Print(solver.its, solution.norm(), solution.max()[1], solution.dot(load))
