import os
import subprocess
import sys

from dpuflow.dpu.simulator.core import _execute


def test_kernels_are_kept_between_runs():
    assert _execute.stats.cache_path


def test_kernels_run_where_no_folder_can_keep_them():
    # Root can write anywhere, so Numba is told to look only where it would for a zipped package.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    code = (
        "import dpuflow.engine, dpuflow.dpu.simulator; from dpuflow.caching import cached_jit; "
        "print(cached_jit()(lambda x: x + 1)(1))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )
    assert done.stdout == "2\n", done.stderr
