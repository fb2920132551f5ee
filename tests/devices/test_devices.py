"""Devices other than the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

from tf2rl_offpolicy.networks._calls import resolve_device
from tf2rl_offpolicy.networks._tensorflow_private import CPU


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


def test_a_model_on_the_cpu_does_not_have_tensorflow_take_a_gpus_memory(monkeypatch):
    asked = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *given: asked.append(given))
    assert resolve_device("cpu") == CPU and asked == [("a GPU", True)]
