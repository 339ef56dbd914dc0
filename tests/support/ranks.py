"""Starts MPI jobs that stay on this machine."""

import os
import subprocess

import pytest

needs_mpi = pytest.mark.skipif(not os.environ.get("REFLUENT_MPI"), reason="built without MPI")

# Ranks talk through shared memory, and the launcher through loopback.
LOCAL = {"UCX_TLS": "self,posix", "MPIR_CVAR_CH4_NETMOD": "ucx", "HYDRA_IFACE": "lo", "HYDRA_LAUNCHER": "fork"}


def mpirun(ranks):
    """What goes before a command."""
    settings = [f"{name}={value}" for name, value in LOCAL.items()]
    return ["env", *settings, os.environ["REFLUENT_MPI"] + "/bin/mpirun", "-n", str(ranks)]


def launch(ranks, *command, status=0):
    """Runs a command on some ranks or, with None, without a launcher. A job that hangs fails the test."""
    prefix = mpirun(ranks) if ranks else []
    done = subprocess.run([*prefix, *map(str, command)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done
