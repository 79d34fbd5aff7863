"""The shipped notebooks run from top to bottom, against real agents, and show what they say they do."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from traitlets.config import Config

import socklab
from lab.tools import tool
from standstills import stood_still

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
#: For each notebook, the least number of plots, and words that its outputs must hold.
EXPECTED = {
    "first-steps": (2, ["Round-trip latency", "transport=unix", "95% interval", "breaks the budget"]),
    "tail-latency": (4, ["busy server", "send lag", "after a slow one are slow too", "slowest 1%"]),
    "tuning": (2, ["limited by", "buffer_share", "FIFO of 100 ms", "FQ-CoDel", "needs your permission"]),
    "history": (1, ["tag commit", "c5", "p50_us"]),
    "alarm-to-function": (1, ["checksum", "ci_low", "self_ns_per_message"]),
}


class ThisPython(AsyncKernelManager):
    """A kernel of the Python under test, whatever kernels the user has installed."""

    kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])


def execute(notebook, folder, **options):
    env = os.environ | dict.fromkeys(("TMPDIR", "IPYTHONDIR"), str(folder))
    env.pop("MPLBACKEND", None)
    options |= {"kernel_manager_class": ThisPython, "startup_timeout": 150, "shutdown_kernel": "immediate"}
    # Jupyter picks its TCP ports before it binds them, and another test could take one in between.
    options["config"] = Config(KernelManager={"transport": "ipc", "ip": str(folder / "kernel")})
    return NotebookClient(notebook, **options).execute(cwd=folder, env=env)


def test_every_notebook_is_tested_and_stored_without_outputs():
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == set(EXPECTED)
    for name in EXPECTED:
        assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    if name == "alarm-to-function":
        if os.geteuid():
            pytest.skip("sampling every CPU needs root")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tool('perf', 'linux-perf').parent}")
    notebook = execute(nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4), tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = " ".join(out.get("text") or out["data"].get("text/html", "") for out in outputs)
    plots, words = EXPECTED[name]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= plots
    assert [word for word in words if word not in shown] == []
    complaints = "".join(output["text"] for output in outputs if output.get("name") == "stderr")
    assert [line for line in complaints.splitlines() if not stood_still(line)] == []
    for folder in tmp_path.glob("socklab-history-*"):  # a change point needs the case to stay the same one
        assert socklab.history(folder)["case_id"].nunique() == 1


def test_interrupting_the_kernel_keeps_the_finished_trials(tmp_path):
    source = """
import glob, os, signal, threading, time
import socklab

def interrupt():  # as Jupyter does, once a trial is stored
    while not any(map(os.path.getsize, glob.glob("results/*/journal.jsonl"))):
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt).start()
socklab.run(count=200, warmup=0, repetitions=5000)
"""
    after = 'socklab.load(glob.glob("results/*")[0])'
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in (source, after)])
    interrupted, loaded = (cell.outputs for cell in execute(notebook, tmp_path, allow_errors=True).cells)
    assert [output["ename"] for output in interrupted if "ename" in output] == ["KeyboardInterrupt"]
    assert "The run was interrupted" in loaded[0]["data"]["text/html"]
    assert "Round-trip latency" in loaded[0]["data"]["text/html"]
