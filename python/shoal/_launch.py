"""What a launcher told this process, through the environment."""

import os
import signal
import sys
from dataclasses import dataclass

import torch

from shoal._core import Engine
from shoal._errors import UsageError


def _number(name: str, default: int) -> int:
    text = os.environ.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise UsageError(f"{name} must be a number from 0, not {text!r}")
    return int(text)


@dataclass(frozen=True)
class Launch:
    store: str  # empty for a job of this process alone
    run_dir: str
    worker: int
    workers: int = 1  # that the launcher started, if it said
    check_report: str = ""  # where `shoal check` wants its report

    @staticmethod
    def from_environment() -> "Launch":
        store = os.environ.get("SHOAL_JOIN", "")
        check_report = os.environ.get("SHOAL_CHECK", "")
        if check_report or not store:
            return Launch("", "", 0, check_report=check_report)
        for name in ("SHOAL_TOKEN", "SHOAL_RUN_DIR"):
            if not os.environ.get(name):
                raise UsageError(f"SHOAL_JOIN is set, so {name} must be too")
        index, workers = _number("SHOAL_WORKER_INDEX", 0), _number("SHOAL_WORKERS", 1)
        return Launch(store, os.environ["SHOAL_RUN_DIR"], index, workers)

    @property
    def alone(self) -> bool:
        return not self.store

    def start_engine(self) -> Engine:
        transport = os.environ.get("SHOAL_TRANSPORT") or "auto"
        if transport not in ("auto", "tcp"):
            raise UsageError(f"SHOAL_TRANSPORT must be auto or tcp, not {transport!r}")
        # A signal for which the script has a handler stays the script's.
        signals = [] if self.alone else [signal.SIGTERM, signal.SIGUSR1]
        return Engine(
            self.store,
            os.environ.get("SHOAL_TOKEN", ""),
            self.run_dir,
            transport == "auto",
            self.worker,
            torch.get_num_threads(),
            [int(number) for number in signals if signal.getsignal(number) == signal.SIG_DFL],
        )

    def show_output(self, show: bool) -> None:
        """Asks `shoal run` to show what this worker prints, though it may not be the leader."""
        if not self.alone and sys.__stdout__ is not None:
            sys.stdout.flush()
            sys.__stdout__.write(f"\x1eshoal:{'show' if show else 'hide'}\n")
            sys.__stdout__.flush()
