"""Debian's Slurm, with one node and no authentication, inside the lab's namespaces."""

import os
import re
import shlex
import subprocess

import pytest

import socklab
from lab import unpack, wait_until
from lab.tools import library_path


@pytest.fixture
def job(bare_lab, monkeypatch):
    """Host a is the node of a job, inside which the test runs."""
    lab, root = bare_lab, unpack("slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins")
    node, folder = lab.add_host("a"), lab.folder / "slurm"
    (plugins,) = root.glob("usr/lib/*/slurm-wlm")
    (folder / "state").mkdir(parents=True)
    settings = {
        "ClusterName": "lab",
        "SlurmctldHost": f"a({node.management})",
        "SlurmUser": "root",
        "MessageTimeout": 60,
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "ProctrackType": "proctrack/linuxproc",
        "SlurmdParameters": "config_overrides",
        "PluginDir": plugins,
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "state",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "SlurmctldLogFile": folder / "slurmctld.log",
        "SlurmdLogFile": folder / "slurmd.log",
        "NodeName": f"a NodeAddr={node.management} CPUs=1",
        "PartitionName": "all Nodes=a Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{library_path(root)}:{plugins}")
    monkeypatch.setenv("PATH", f"{root}/usr/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(node.home))
    programs = root / "usr/sbin"
    for words in ([programs / "slurmctld-wlm"], [programs / "slurmd-wlm", "-d", programs / "slurmstepd-wlm"]):
        node.run(
            "nsenter", "--uts=/proc/1/ns/uts", "sh", "-c", f"{shlex.join(map(str, words))} >/dev/null 2>&1"
        )

    def output(*argv):
        done = subprocess.run(argv, capture_output=True, text=True)
        return done.stdout + done.stderr

    wait_until(lambda: output("sinfo", "-h", "-o%T") == "idle\n", 120)
    monkeypatch.setenv("SLURM_JOB_ID", re.search(r"allocation (\d+)", output("salloc", "--no-shell"))[1])
    lab.configure("a", ssh=None, exec="srun -w a", launcher="standalone")
    return lab


def test_a_round_trip_to_a_node_of_a_job(job):
    job.add_host("b")
    run = socklab.run(
        workload="pingpong", count=200, warmup=0, repetitions=1, progress=False, **job.placement
    )
    assert list(run.trials.received) == [200], list(run.trials.reason)
    assert run.manifest["hosts"]["a"]["exec"] == "srun"
    wait_until(lambda: not job.a.agents())
