"""Run under `unshare -rn`: trains on two `dask worker`s, each in a network namespace of its own."""

import contextlib
import os
import subprocess
import sys
import time

from clusters import PARAMS, table, uneven
from distributed import Client, LocalCluster

import tallyboost as tb
from tallyboost.dask import DaskDMatrix, train


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def worker(number, scheduler):
    address = f"10.0.0.{number}"
    script = (
        f"read _; ip link set lo up; ip addr add {address}/24 dev inner; ip link set inner up; "
        f"exec {sys.executable} -m dask worker {scheduler} --host {address} --nthreads 1 "
        "--no-nanny --no-dashboard --death-timeout 30"
    )
    with subprocess.Popen(["unshare", "-n", "sh", "-c", script], stdin=subprocess.PIPE) as process:
        try:
            while os.readlink(f"/proc/{process.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
                time.sleep(0.01)
            ip(f"link add outer{number} type veth peer name inner netns {process.pid}")
            ip(f"link set outer{number} master switch up")
            process.stdin.close()
            yield
        finally:
            process.kill()


ip("link set lo up", "link add switch type bridge")
ip("addr add 10.0.0.1/24 dev switch", "link set switch up")
with (
    LocalCluster(n_workers=0, host="10.0.0.1", dashboard_address=None) as cluster,
    Client(cluster) as client,
    worker(2, cluster.scheduler_address),
    worker(3, cluster.scheduler_address),
):
    client.wait_for_workers(2, timeout=60)
    assert len(set(client.run(os.readlink, "/proc/self/ns/net").values())) == 2
    X, y = table()
    found = train(client, PARAMS, DaskDMatrix(client, uneven(X), uneven(y)), 3)["booster"]
    assert found.save_raw() == tb.train(PARAMS, tb.DMatrix(X, y), 3).save_raw()
