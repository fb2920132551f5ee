import os
import signal
import tempfile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports onnxruntime, which would report home.
_compile_cache = tempfile.TemporaryDirectory()  # Not the user's own.
os.environ["TF2RL_OFFPOLICY_CACHE"] = _compile_cache.name
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
