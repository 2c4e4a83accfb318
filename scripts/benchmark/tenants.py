"""Several paced workloads at once, with a run folder of their own."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .card import last_line
from .catalog import WORKLOAD_FOLDER, Mode
from .event_log import Event, parse_object
from .runner import environment


class ScenarioError(Exception):
    """A program crashed, hung or gave another result."""


class Tenant:
    def __init__(
        self, command: Sequence[str], variables: dict[str, str], log: Path, timeout_s: float
    ) -> None:
        self.log = log
        self.timeout_s = timeout_s
        self.lines: list[Event] = []
        with log.with_suffix(".stderr").open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, *command],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            if (parsed := parse_object(line)) is not None:
                self.lines.append(parsed)

    @property
    def steps(self) -> list[Event]:
        return self.lines[1:]

    def _failure(self) -> ScenarioError:
        errors = self.log.with_suffix(".stderr").read_text(errors="replace")
        return ScenarioError(f"{self.log.stem}: status {self.process.wait()}: {last_line(errors)}")

    def _await(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self.timeout_s
        while not is_done():
            if not self.reader.is_alive() and not is_done():
                raise self._failure()
            if time.monotonic() > deadline:
                raise ScenarioError(f"{self.log.stem}: gave up after {self.timeout_s:g} s")
            time.sleep(0.0005)

    def await_steps(self, count: int) -> None:
        """Zero waits until it is ready."""
        self._await(lambda: len(self.lines) > count)

    def ask(self, request: int | str) -> None:
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self.process.stdin, flush=True)

    def finish(self) -> None:
        self.close_input()
        self._await(lambda: not self.reader.is_alive())
        if self.process.wait() != 0:
            raise self._failure()

    def close_input(self) -> None:
        if self.process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()

    def kill(self) -> None:
        self.process.kill()
        self.close_input()
        self.reader.join()
        self.process.wait()
        if self.process.stdout:
            self.process.stdout.close()


@dataclass(frozen=True)
class Stage:
    library: Path
    logs: Path
    timeout_s: float

    @property
    def run_folder(self) -> str:
        return str(self.logs / "run")

    @contextlib.contextmanager
    def _started(self, tenants: list[Tenant]) -> Iterator[list[Tenant]]:
        try:
            for tenant in tenants:
                tenant.await_steps(0)
            yield tenants
            for tenant in tenants:
                tenant.close_input()
            for tenant in tenants:
                tenant.finish()
        finally:
            for tenant in tenants:
                tenant.kill()

    def card_of(self, free_bytes: int) -> contextlib.AbstractContextManager[list[Tenant]]:
        command = [str(Path(__file__).with_name("hold_card.py")), str(free_bytes)]
        log = self.logs / "hold-card.jsonl"
        return self._started([Tenant(command, dict(os.environ), log, self.timeout_s)])

    def run(
        self, name: str, workload: Sequence[str], *settings: dict[str, str] | None
    ) -> contextlib.AbstractContextManager[list[Tenant]]:
        """One for each of the settings, all ready. None runs one bare."""
        tenants = []
        for index, more in enumerate(settings):
            log = self.logs / f"{name}-{index}.jsonl"
            log.unlink(missing_ok=True)
            variables = environment(self.library, Mode(name, preloaded=more is not None), 0, log)
            variables |= {"SPILLWAY_RUN_DIR": self.run_folder, **(more or {})}
            command = [str(WORKLOAD_FOLDER / "paced.py"), *workload]
            tenants.append(Tenant(command, variables, log, self.timeout_s))
        return self._started(tenants)

    def spillway(self, *arguments: str) -> Event:
        command = [str(self.library.with_name("spillway")), *arguments]
        done = subprocess.run(
            [*command, "--json", "--run-dir", self.run_folder],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise ScenarioError(last_line(done.stderr))
        return parse_object(done.stdout) or {}

    def resident_bytes(self, tenants: Sequence[Tenant]) -> list[int]:
        found = {
            process["pid"]: process.get("resident_bytes", 0)
            for gpu in self.spillway("status")["gpus"]
            for process in gpu["processes"]
        }
        return [found.get(tenant.process.pid, 0) for tenant in tenants]
