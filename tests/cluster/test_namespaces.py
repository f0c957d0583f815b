import os
import subprocess
import sys
from pathlib import Path

import pytest

PROBE = "unshare -rn sh -c 'ip link add name x type bridge && ip link add name y type veth'"


def test_workers_in_separate_network_namespaces_give_the_same_bytes():
    if subprocess.run(PROBE, shell=True, capture_output=True).returncode:
        pytest.skip("needs unshare, ip, and the right to make network namespaces")
    script = Path(__file__).with_name("namespaces.py")
    paths = os.pathsep.join(filter(None, [str(script.parents[1]), os.environ.get("PYTHONPATH")]))
    command = ["unshare", "-rn", sys.executable, script]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True, timeout=600)
