import json
import os
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest

from seesae.points.trial import run_trial
from seesae.lab.sweep import sweep


def test_a_sweep_is_tidy_and_in_order():
    table = sweep(lambda a, b: [{"sum": a + b}, {"sum": 0}], {"a": [10, 20], "b": [1]})
    assert table.to_dict("list") == {"a": [10, 10, 20, 20], "b": [1] * 4, "sum": [11, 0, 21, 0]}
    with pytest.raises(ValueError, match="a repeats a value"):
        sweep(dict, {"a": [1, 1]})


def test_workers_have_one_thread_and_do_not_change_the_result(monkeypatch):
    def run(seed):
        import torch

        scores = run_trial("lollipops", seed, n_samples=5000).scores()
        return scores | {"threads": torch.get_num_threads()}

    alone = sweep(run, {"seed": range(4)})
    monkeypatch.setenv("SEESAE_JOBS", "2")
    pd.testing.assert_frame_equal(sweep(run, {"seed": range(4)}), alone, check_exact=True)
    assert set(alone.threads) == {1}


@pytest.fixture
def cluster(tmp_path):
    """The address of a real scheduler with two workers, all on loopback."""
    pytest.importorskip("distributed")
    file, dask = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    shared = ["--host", "127.0.0.1", "--scheduler-file", file, "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", "--nthreads", "1", "--no-nanny", *shared]
    commands = [[*dask, "scheduler", "--port", "0", *shared], worker, worker]
    processes = [subprocess.Popen(c, cwd=tmp_path, stderr=subprocess.DEVNULL) for c in commands]
    try:
        from distributed import Client

        with Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_same_table(cluster, tmp_path, monkeypatch):
    victim, here = tmp_path / "victim", os.getpid()

    def run(seed):
        if seed == 5 and os.getpid() != here and not victim.exists():
            victim.touch()
            os.kill(os.getpid(), 9)
        time.sleep(0.1)
        return run_trial("lollipops", seed, n_samples=5000).scores()

    local = sweep(run, {"seed": range(12)})
    monkeypatch.setenv("SEESAE_SCHEDULER", cluster)
    pd.testing.assert_frame_equal(sweep(run, {"seed": range(12)}), local, check_exact=True)
    assert victim.exists()


def test_a_notebook_writes_the_same_files_on_a_cluster(cluster, tmp_path, python):
    command = ["-m", "seesae", "run", "sae_02_baseline", "-p", "quick", "true", "--out"]
    for out, address in {"local": "", "cluster": cluster}.items():
        result = python(*command, tmp_path / out, SEESAE_SCHEDULER=address)
        assert result.returncode == 0, result.stderr
    for file in (tmp_path / "local").iterdir():
        assert file.read_bytes() == (tmp_path / "cluster" / file.name).read_bytes()


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("seesae.lab.sweep.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:  # bound, so that nothing else is there, but not listening
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SEESAE_SCHEDULER", f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ValueError, match="no Dask scheduler answers at tcp://127"):
            sweep(dict, {"a": [1]})
