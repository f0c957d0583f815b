"""Run as a script, this file makes kernels reach past their arrays."""

import os
import subprocess
import sys

import numpy as np

from tallyboost.backends.cpu import intrinsics, team
from tallyboost.backends.cpu.loader import bind
from tallyboost.formulas.primitives import at, atomic_add


def reach(task, _, array, way, index):
    if way == 0:
        array[at(index + task)] = 1
    elif way == 1:
        atomic_add(array, index + task, 1)
    else:
        intrinsics.add_to_cells(array, array, 0, task, (index // 2,))


def fails(run, *arguments):
    try:
        run(*arguments)
    except RuntimeError:
        return True
    return False


def test_with_bounds_checks_a_stray_index_fails_its_kernel():
    def failures(setting):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": setting}
        return subprocess.check_output([sys.executable, __file__], env=environment, text=True)

    assert failures("0").split() == ["False"] * 12  # and what it cached is not used for the next
    assert failures("1").split() == ["False", "True", "True", "True"] * 3


if __name__ == "__main__":
    array = np.zeros(24, np.int64)[8:16]  # so that a miss does no harm
    for way in range(3):
        inside, after, before = (bind(reach, array, way, index) for index in (7, 8, -1))
        with team.borrow_team(2) as threads:
            second_task = fails(threads.run, np.array([[inside.code, inside.words, 2]]))
        print(fails(inside), fails(after), fails(before), second_task)
