import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from seesae import SAE, SAEClustering, Settings, _devices, train
from seesae._devices import on_device, seeded


def set_threads(count):
    threadpool_limits(count, "blas")
    with threadpool_limits(count, "blas"):  # lets other threads set it too
        pass


def test_fits_in_threads_give_blas_its_threads_back(monkeypatch, request):
    """The first fit to begin is the first to end, so the second began at one thread."""
    X, fit = np.random.default_rng(0).random((40, 2)), SAEClustering._fit_model
    began, ended = threading.Barrier(2), threading.Event()

    def blas():
        return {i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"}

    def overlapping(self, rows):
        began.wait(60)
        if self.n_clusters == 3:
            ended.wait(60)
        assert blas() == {1}
        return fit(self, rows)

    monkeypatch.setattr(SAEClustering, "_fit_model", overlapping)
    request.addfinalizer(lambda: set_threads(1))
    set_threads(2)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(SAEClustering(2).fit, X)
        while not began.n_waiting and not first.done():
            ended.wait(0.01)
        second = pool.submit(SAEClustering(3).fit, X)
        first.result()
        ended.set()
        second.result()
        assert blas() == {2}


def test_running_out_of_memory_says_what_to_lower():
    class Greedy(SAE):
        def forward(self, x):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(MemoryError, match="out of memory: lower batch_size or n_features"):
        train(Greedy(3, Settings(2)), np.eye(3))


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Lets `on_device` take a GPU's path. Returns the calls to make when it frees the memory."""
    calls = []
    monkeypatch.setattr(_devices, "_turn", nullcontext)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: [call() for call in calls])
    return calls


def test_a_failed_step_holds_no_tensor_when_the_gpu_is_freed(pretend_gpu):
    tensors, alive = [], []

    def step():
        tensors.append(weakref.ref(batch := torch.ones(3)))
        raise torch.OutOfMemoryError(f"no room beside {len(batch)} values")

    pretend_gpu.append(lambda: alive.append(tensors[0]() is not None))
    with pytest.raises(MemoryError), on_device(torch.device("cuda"), torch.nn.Identity(), "it"):
        step()
    assert alive == [False]


def test_convolutions_are_repeatable_just_while_training(pretend_gpu, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with on_device(torch.device("cuda"), torch.nn.Identity(), "it"):
        assert cudnn.deterministic and not cudnn.benchmark
    assert cudnn.benchmark and not cudnn.deterministic


def test_seeding_the_cpu_leaves_the_gpus_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("it seeded every GPU"))
    with seeded(5, torch.device("cpu")):
        assert torch.equal(torch.rand(3), torch.rand(3, generator=torch.Generator().manual_seed(5)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_seeded_and_then_restored():
    before, draws = torch.cuda.get_rng_state_all(), []
    for _ in range(2):
        with seeded(5, torch.device("cuda")):
            draws.append(torch.rand(3, device="cuda"))
    assert torch.equal(*draws) and all(map(torch.equal, before, torch.cuda.get_rng_state_all()))
