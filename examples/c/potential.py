"""Writes the energy of Lennard-Jones atoms in a periodic box as a program file: potential.py FILE"""

import sys

import refluent as rf

with rf.Program("potential", default_dtype="float64") as program:
    positions, pairs = rf.data("positions", [None, 3]), rf.data("pairs", [None, 2], "int32")
    box, cutoff = rf.data("box", []), rf.data("cutoff", [])

    offsets = positions[pairs[:, 0]] - positions[pairs[:, 1]]
    squares = rf.sum((offsets - box * rf.round(offsets / box)) ** 2, axis=1)
    attraction = 1 / squares**3
    # It takes the energy and the force smoothly to zero, so a pair may join or leave the list beyond the cutoff.
    envelope = rf.maximum(1 - (squares / cutoff**2) ** 3, 0) ** 3
    program.outputs = [rf.sum(4 * attraction * (attraction - 1) * envelope, name="energy")]
program.save(sys.argv[1])
