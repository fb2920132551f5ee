"""Putting off Ctrl-C and SIGTERM until a run is between two steps, where it can be saved."""

from __future__ import annotations

import signal
import threading
import time
from types import FrameType
from typing import Any, NoReturn

# `timeout` and many launchers pass one Ctrl-C on twice. Only one this many seconds later counts as a second one.
_ECHO_SECONDS = 1.0


class DeferredSignals:
    def __init__(self) -> None:
        self.received: int | None = None  # The number of the first signal.
        self.is_impatient = False  # Whether a second Ctrl-C has said that the user will not wait for a save.
        self._received_at = 0.0
        self._earlier_handlers: dict[int, Any] = {}

    def catch(self) -> None:
        """Only the main thread can. A signal that the process ignores stays ignored."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    self._earlier_handlers[number] = signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at >= _ECHO_SECONDS:
            self.is_impatient = True
            raise KeyboardInterrupt

    def release(self) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        self._earlier_handlers = {}

    def deliver(self) -> NoReturn:
        """Do what the received signal would have done."""
        assert self.received is not None
        handler = self._earlier_handlers[self.received]
        self.release()
        if callable(handler):
            handler(self.received, None)
        raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
