"""Devices other than the CPU."""

import os
import subprocess
import sys
from pathlib import Path


def test_a_device_with_memory_of_its_own_gives_the_cpus_results():
    """TensorFlow reads the flag that adds the device once, so these tests need a process of their own."""
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            Path(__file__).with_name("on_another_device.py"),
        ],
        env={**os.environ, "TF_XLA_FLAGS": "--tf_xla_enable_xla_devices"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
