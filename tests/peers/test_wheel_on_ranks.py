"""The wheel's command finds the MPI plug-in that the wheel carries, and the plug-in finds the user's MPI."""

import os

from jobs import assert_same_state, state, train, write_classifier, write_data
from ranks import needs_mpi


@needs_mpi
def test_two_ranks_match_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REFLUENT_MPI_PLUGIN", raising=False)
    write_classifier()
    write_data()
    train("--loss cross_entropy:logits:labels --checkpoint alone")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["REFLUENT_MPI"] + "/lib")
    assert train("--loss cross_entropy:logits:labels --checkpoint together", 2).stdout.count("epoch 1/1  loss") == 1
    assert_same_state(state("together"), state("alone"))
