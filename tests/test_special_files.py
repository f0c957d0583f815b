"""Saving to a path that is no regular file."""

import os

import pytest
from support import fit, make_table


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    booster, pipe = fit(*make_table(), {"max_depth": 1}), tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        booster.save_model(pipe)
        assert reader.read() == booster.save_raw()
    assert pipe.is_fifo()
