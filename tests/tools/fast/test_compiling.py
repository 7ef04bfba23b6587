import importlib
import sys

from seesae_fast.compiling import Kernel
from seesae_lab import paths

KERNEL = """
from my_constants import FACTOR
from seesae_fast.compiling import Kernel, compiled

@compiled
def helper(x):
    return FACTOR * x

@Kernel
def kernel(x):
    return helper(x)
"""


def test_the_cache_follows_a_constant_from_another_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    (tmp_path / "my_kernel.py").write_text(KERNEL)
    for factor, misses in [(2, 1), (30, 1), (2, 0)]:
        (tmp_path / "my_constants.py").write_text(f"FACTOR = {factor}")
        importlib.invalidate_caches()
        module = importlib.import_module("my_kernel")
        del sys.modules["my_constants"]
        assert module.kernel.current()(1) == factor
        assert len(module.kernel.current().stats.cache_misses) == misses
        module.FACTOR = factor + 5  # and in memory
        assert module.kernel.current()(1) == factor + 5
        del sys.modules["my_kernel"]


def test_a_kernel_compiles_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("NUMBA_CACHE_DIR", "SEESAE_BUILD"):
        monkeypatch.setenv(name, str(tmp_path / "file" / "x"))
    monkeypatch.setattr(paths, "CHECKOUT", None)
    assert Kernel(lambda x: x + 1).current()(1) == 2
