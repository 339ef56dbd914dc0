# The MPI that the plug-in is compiled against and tested with. `./dev` makes this environment on first use.
name: refluent-mpi
channels: [conda-forge]
dependencies:
  - mpich=5.0.2
