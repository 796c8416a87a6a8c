"""The adaptive policy. No I/O, and no clock of its own."""

import importlib
import os

# The matrices are tiny, so a thread for each core of the master would only spin. Commands must not inherit this.
if "OPENBLAS_NUM_THREADS" not in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    importlib.import_module("numpy")
    del os.environ["OPENBLAS_NUM_THREADS"]
