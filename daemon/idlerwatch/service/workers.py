"""The daemon's side of its workers: starting them, calling them, and replacing one that fails."""

import itertools
import logging
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.retry import Retry
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.service.orders import Call, Plan, Reply, Report
from idlerwatch.service.placement import place

log = logging.getLogger(__name__)

PERIOD_S = 1.0
"""The time between two ticks. Only an accelerated test, with files for sources, shortens it."""
HUNG_S = 20
"""A worker reports every second, even when overloaded. After this long without, it is killed."""
STARTING_S = 60
"""It gets longer for its first word, which a PC that is still booting can hold up."""
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 10.0
"""A start costs a second of processor time, so a worker that keeps failing must rest."""
STEADY_S = 60
"""A worker that has lived this long ends the back-off."""
ANSWER_S = 5.0
"""How long the dashboard or the history waits for a worker."""
QUEUED_S = 8
"""If the outputs fall this far behind, the workers wait, and then shed as in any overload."""


class _Process:
    """One life of a worker. Each direction has a thread, so a hung worker holds up nobody."""

    def __init__(self, reports: "queue.Queue[Report]") -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "idlerwatch.service.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the daemon, and a kill takes the capture processes
            )
        self.pid = self._process.pid
        self.started_s = time.monotonic()
        self.hung_at_s = self.started_s + STARTING_S
        self.ended = False
        self._reports, self._numbers = reports, itertools.count()
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._answers: dict[int, Future[Any]] = {}
        self._sender = threading.Thread(target=self._send, name="to worker", daemon=True)
        self._sender.start()
        self._receiver = threading.Thread(target=self._receive, name="from worker", daemon=True)
        self._receiver.start()

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Any thread may call. The result is None if the worker ends first."""
        number = next(self._numbers)
        self._answers[number] = answer = Future[Any]()
        self._calls.put(Call(number, method, arguments))
        if self.ended:
            self._answer(number, None)
        return answer

    def kill(self) -> int | None:
        """Returns the exit status."""
        self._kill_group()
        self._receiver.join(0.5)  # a driver can hold even a killed process
        return self._process.returncode

    def _kill_group(self) -> None:
        if self._process.returncode is None:  # afterwards, its number may be another's
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _send(self) -> None:
        with suppress(OSError):
            while call := self._calls.get():
                self._connection.send(call)

    def _receive(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while message := self._connection.recv():
                    if isinstance(message, Reply):
                        self._answer(*message)
                    else:
                        self._reports.put(message)
                    self.hung_at_s = time.monotonic() + HUNG_S
        finally:
            self.ended = True
            for number in list(self._answers):
                self._answer(number, None)
            self._kill_group()
            self._process.wait()
            self._calls.put(None)
            self._sender.join()
            self._connection.close()

    def _answer(self, number: int, result: Any) -> None:
        if answer := self._answers.pop(number, None):
            answer.set_result(result)


class _Slot:
    """One worker's share of the site, which outlives its processes."""

    def __init__(self) -> None:
        self.plans: dict[str, Plan] = {}
        self.process: _Process | None = None
        self.belts: dict[str, Belt] = {}
        self.retry = Retry(log, FIRST_RETRY_S, LONGEST_RETRY_S)
        self.start_at_s = 0.0


class Workers:
    """One thread configures and supervises. Any may `ask`."""

    def __init__(
        self, take: Callable[[Report], None], restore: Callable[[Plan], dict[IdlerKey, bytes]]
    ) -> None:
        """`take` is given every report. `restore` gives a conveyor's newest snapshots."""
        self._take, self._restore = take, restore
        self._reports: queue.Queue[Report] = queue.Queue()
        self._slots: dict[int, _Slot] = {}
        self._placement: dict[str, int] = {}
        self._supervised_s = time.monotonic()

    def release(self, plans: dict[str, Plan], timeout_s: float) -> dict[str, int]:
        """Collect the last snapshots of every conveyor that `plans` changes, moves or removes.

        Returns the placement to give to `configure`.
        """
        placement = place(plans, len(os.sched_getaffinity(0)), self._placement) if plans else {}
        answers = []
        for number, slot in self._slots.items():
            wanted = {name: plans[name] for name in plans if placement[name] == number}
            going = [name for name, plan in slot.plans.items() if wanted.get(name) != plan]
            slot.plans = {name: plan for name, plan in slot.plans.items() if name not in going}
            if going and slot.process:
                answers.append((slot, slot.process.call("release", going)))
        deadline_s = time.monotonic() + timeout_s
        while not all(answer.done() for _, answer in answers) and time.monotonic() < deadline_s:
            self.pump(0.01)
        for slot, answer in answers:
            if not answer.done():  # or it would report on idlers that are no longer its own
                self._end(slot)
        while not self._reports.empty():
            self.pump(0)
        return placement

    def configure(
        self, plans: dict[str, Plan], placement: dict[str, int], snapshots: dict[IdlerKey, bytes]
    ) -> None:
        """After `release`, with `snapshots` for all that `is_watching` then denied."""
        for number in self._slots.keys() - placement.values():
            self._end(self._slots[number])
        self._slots = {each: self._slots.get(each) or _Slot() for each in set(placement.values())}
        self._placement, self._reports.maxsize = placement, QUEUED_S * len(plans)
        for number, slot in self._slots.items():
            slot.plans = {name: plans[name] for name in plans if placement[name] == number}
            own = {key: content for key, content in snapshots.items() if key[0] in slot.plans}
            self._instruct(slot, own)

    def is_watching(self, conveyor: str) -> bool:
        return any(conveyor in slot.plans and slot.process for slot in self._slots.values())

    def pids(self) -> dict[int, int]:
        """Each running worker's process id, by its number. Any thread may ask."""
        processes = {number: slot.process for number, slot in self._slots.items()}
        return {number: process.pid for number, process in processes.items() if process}

    def pump(self, timeout_s: float) -> None:
        """Pass on the next report, if one comes in this time."""
        try:
            report = self._reports.get(timeout=timeout_s)
        except queue.Empty:
            return
        self._take(report)

    def supervise(self) -> Collection[str]:
        """Replace workers that have ended or hung. Returns the conveyors that just lost theirs."""
        now_s, orphans = time.monotonic(), list[str]()
        # If the daemon itself was held up, it may not have read what a worker sent.
        attentive, self._supervised_s = now_s - self._supervised_s < HUNG_S / 4, now_s
        for slot in self._slots.values():
            if not (process := slot.process):
                if now_s >= slot.start_at_s:
                    restored = [self._restore(plan).items() for plan in slot.plans.values()]
                    self._instruct(slot, dict(itertools.chain(*restored)))
            elif not attentive:
                process.hung_at_s = max(process.hung_at_s, now_s + HUNG_S)
            elif process.ended or now_s > process.hung_at_s:
                ended, status = process.ended, self._end(slot)
                self._retry_later(slot, f"ended with status {status}" if ended else "hung")
                orphans += slot.plans
            elif now_s - process.started_s > STEADY_S:
                slot.retry.recovered()
        return orphans

    def set_belt(self, conveyor: str, belt: Belt) -> None:
        slot = self._slots[self._placement[conveyor]]
        if slot.process and slot.belts.get(conveyor) != belt:
            slot.belts[conveyor] = belt
            slot.process.call("set_belt", conveyor, belt)

    def ask(self, method: str, conveyor: str, *arguments: Any) -> Any:
        """The answer of the conveyor's worker, or None if it gives none in time."""
        with suppress(KeyError, TimeoutError):
            if process := self._slots[self._placement[conveyor]].process:
                return process.call(method, conveyor, *arguments).result(ANSWER_S)
        return None

    def close(self) -> None:
        for slot in self._slots.values():
            self._end(slot)

    def _instruct(self, slot: _Slot, snapshots: dict[IdlerKey, bytes]) -> None:
        try:
            slot.process = slot.process or _Process(self._reports)
        except (OSError, RuntimeError) as error:  # out of memory, processes or threads
            self._retry_later(slot, f"cannot be started ({error})")
        else:
            slot.belts = {}
            slot.process.call("configure", slot.plans, snapshots, PERIOD_S)

    def _retry_later(self, slot: _Slot, what: str) -> None:
        slot.start_at_s = time.monotonic() + slot.retry.next_wait_s()
        text = f"the diagnosis process for {', '.join(slot.plans)} {what}; starting it again"
        slot.retry.log_once(logging.ERROR, text)

    def _end(self, slot: _Slot) -> int | None:
        process, slot.process = slot.process, None
        return process.kill() if process else None
