"""The process that hears and judges some of a site's conveyors.

    python -m idlerwatch.service.worker DESCRIPTOR

The descriptor is its connection to the daemon, and the process ends when that does. One thread
does all but read the sources, so the diagnosis needs no lock.
"""

import gc
import logging
import os
import sys
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from multiprocessing.connection import Connection
from pathlib import Path

from idlerwatch.core.keys import IdlerKey
from idlerwatch.diagnosis.belt import Belt
from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.diagnosis.reasons import SENSOR_REASONS
from idlerwatch.dsp.types import Array
from idlerwatch.service import heap
from idlerwatch.service.microphones import Microphones, Wiring
from idlerwatch.service.orders import Call, Plan, Reply
from idlerwatch.service.rota import Rota
from idlerwatch.service.systemd import start_logging
from idlerwatch.service.watch import Watch
from idlerwatch.storage.snapshots import unpack

log = logging.getLogger("idlerwatch.service.worker")

LATEST_S = 2.0
"""A tick that is later than this is given up, so that no verdict is ever much out of date."""
OLDEST_DATE_S = 0.5
"""A verdict is dated at most this long before its tick, so that dates only ever go forward."""
CALLS_S = 0.02
"""The most time that calls get between two late ticks."""
COLLECT_S = 10
"""Each reconnection leaves PyAV's buffers in a reference cycle, too small for Python to notice."""
RESTING = "This PC is overloaded, so conveyors are judged in turn; move some idlers to another PC."


class Worker:
    """Its public methods, but for `run`, are what the daemon calls."""

    def __init__(self, daemon: Connection) -> None:
        self._daemon = daemon
        self._microphones, self._rota = Microphones(), Rota()
        self._watches: dict[str, Watch] = {}
        self._ticks_s: dict[str, float] = {}
        """Each conveyor's next tick, on the monotonic clock."""
        self._classifiers: dict[bytes, Classifier] = {}
        self._period_s = 1.0

    def run(self) -> None:
        collected_s = time.monotonic()
        while True:
            self._serve_calls()
            name = min(self._watches, key=self._ticks_s.__getitem__)
            self._rota.advance(time.monotonic())
            self._tick(name)
            if time.monotonic() - collected_s >= COLLECT_S:
                collected_s = time.monotonic()
                gc.collect()

    def configure(
        self, plans: dict[str, Plan], snapshots: dict[IdlerKey, bytes], period_s: float
    ) -> None:
        """Watch these conveyors. Those that are being watched already carry on as they are."""
        self._period_s = period_s
        models = {plan.model for plan in plans.values()}
        self._classifiers = {each: self._classifiers.get(each) or _load(each) for each in models}
        wiring: Wiring = {}
        for name, plan in plans.items():
            if name not in self._watches:
                self._watches[name] = self._begin(plan, snapshots)
            for source, idlers in plan.wiring.items():
                wiring.setdefault(source, {}).update(idlers)
        self._microphones.configure(wiring)
        self._rota.keep(plans)
        # Spread over the second, so that no conveyor's verdicts wait for another's.
        tick_s, ticks_s = time.monotonic() + period_s, {}
        count = sum(len(plan.layout.microphones) for plan in plans.values())
        for name, plan in plans.items():
            ticks_s[name] = self._ticks_s.get(name, tick_s)
            tick_s += period_s * len(plan.layout.microphones) / count
        self._ticks_s = ticks_s
        heap.trim()

    def release(self, conveyors: Collection[str]) -> None:
        """Stop judging these, and send their snapshots. Their sources stay open for now."""
        for name in self._watches.keys() & conveyors:
            self._daemon.send(self._watches.pop(name).save())

    def set_belt(self, conveyor: str, belt: Belt) -> None:
        if watch := self._watches.get(conveyor):
            watch.belt = belt

    def evidence(self, conveyor: str, idler: str) -> Evidence | None:
        return self._watches[conveyor].conveyor.evidence(idler)

    def recent_sound(self, conveyor: str, idler: str) -> Array:
        return self._watches[conveyor].recent_sound(idler)

    def roller_replaced(self, conveyor: str, idler: str, note: str) -> bool:
        self._daemon.send(self._watches[conveyor].roller_replaced(idler, note))
        return True

    def _begin(self, plan: Plan, snapshots: dict[IdlerKey, bytes]) -> Watch:
        conveyor = Conveyor(plan.layout, self._classifiers[plan.model])
        published = {
            idler: unpack(conveyor, idler, content)
            for (name, idler), content in snapshots.items()
            if name == plan.layout.name
        }
        return Watch(conveyor, published, datetime.now(UTC))

    def _serve_calls(self) -> None:
        """Until the next tick is due."""
        began_s = time.monotonic()
        while self._daemon.poll(wait_s := self._until_next_tick_s()):
            self._serve(self._daemon.recv())
            if self._watches and wait_s == 0 and time.monotonic() - began_s > CALLS_S:
                return

    def _until_next_tick_s(self) -> float | None:
        ticks_s = [self._ticks_s[name] for name in self._watches]
        return max(0, min(ticks_s) - time.monotonic()) if ticks_s else None

    def _serve(self, call: Call) -> None:
        try:
            result = getattr(self, call.method)(*call.arguments)
        except Exception as error:
            if call.method in ("configure", "release"):
                raise
            if not isinstance(error, KeyError):  # which is a question during a reload
                log.exception("%s failed; please report this", call.method)
            result = None
        self._daemon.send(Reply(call.number, result))

    def _tick(self, name: str) -> None:
        watch, tick_s, began_s = self._watches[name], self._ticks_s[name], time.monotonic()
        if began_s - tick_s > LATEST_S:
            self._rota.fell_behind(began_s)
            seconds = int((began_s - tick_s) / self._period_s)
        else:
            seconds = int(name in self._rota.resting)
        self._ticks_s[name] += (seconds or 1) * self._period_s
        if seconds:
            self._microphones.skip(name)
            reason = RESTING if name in self._rota.resting else None
            self._daemon.send(watch.shed(seconds, datetime.now(UTC), reason))
            return
        windows, age_s = self._microphones.cut(name, tick_s)
        ended_s = tick_s - min(max(age_s, 0), OLDEST_DATE_S)
        # Each second is dated afresh, so a step of the clock moves the dates and nothing else.
        ended = datetime.now(UTC) - timedelta(seconds=time.monotonic() - ended_s)
        self._daemon.send(watch.judge(windows, ended, lambda idler: self._explain((name, idler))))
        self._rota.spent(name, (time.monotonic() - began_s) / self._period_s)

    def _explain(self, key: IdlerKey) -> str | None:
        if not (problem := self._microphones.problem(key)):
            return None
        if self._microphones.has_wrong_pace(key):
            return f"The microphone's equipment is at fault, and its sound is not used ({problem})."
        return f"{SENSOR_REASONS['no_audio'].removesuffix('.')} ({problem})."


def _load(model: bytes) -> Classifier:
    with open(os.memfd_create("model"), "wb") as file:
        file.write(model)
        file.flush()
        return Classifier(Path(f"/proc/self/fd/{file.fileno()}"))


def main() -> None:
    heap.tune()
    start_logging()
    gc.freeze()  # so that a collection need not walk through every library
    try:
        Worker(Connection(int(sys.argv[1]))).run()
    except (EOFError, OSError):
        pass  # the daemon has gone, perhaps in the middle of a message
    except BaseException:
        log.exception("a worker failed; please report this")
    finally:
        os._exit(1)  # without waiting for readers, which hold nothing that needs saving


if __name__ == "__main__":
    main()
