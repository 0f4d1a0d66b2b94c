"""The history's size, and the speed of a daemon's pages and exports with a year behind them.

    python -m benchmarks.dashboard [--idlers 128] [--days 366] [--entries 100000] [--seconds 60]

All sound is simulated. At this size it needs about 2 GB of disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from idlerwatch.core.events import new_event
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.recordings.analysis import Analyzer
from idlerwatch.reports.survey import write_survey
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.database import connect
from idlerwatch.storage.history_records import LogEntry, Sample, Spectrum

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import chromium, new_page
from fake_site import ALARM, evidence, verdict
from rig import Daemon, simulate, write_site, write_wav

CHANNELS = 16
ROUTINE_PER_ENTRY = tables.ENTRIES_KEPT[True] // tables.ENTRIES_KEPT[False]
LOADS = 5
IDLER_PAGE = "/idler?conveyor=cv01&idler=000"
PAGES = {
    "Overview": ("/", "#work .row", 1),
    "Events": ("/events", "#entries .row", 25),
    "Events, filtered to none": ("/events?to=2000-01-01", "#entries > p", 1),
    "Idler, verdict shown": (IDLER_PAGE, ".detector", 3),
    "Idler, three plots drawn": (IDLER_PAGE, ".plot:not([data-empty]):has(*)", 3),
    "Planner's list": ("/planner", "#planner tbody tr", 1),
}
DOWNLOAD = "import sys, urllib.request as r; r.urlopen(sys.argv[1]).read()"
WHEN_PAINTED = """([selector, count]) => new Promise((done) => {
    const look = () => requestAnimationFrame(
        document.querySelectorAll(selector).length >= count ? () => done(performance.now()) : look);
    look();
})"""


def fill_log(path, idlers, days, entries):
    """As format 1, so that its upgrade is timed. Alarms come and go, between belt stops."""
    db = connect(path, tables.SCHEMA, 1)
    db.execute("PRAGMA synchronous = OFF")
    spectrum, now = Spectrum.of(evidence()), datetime.now(UTC)
    for number in range(entries):
        turn, place = divmod(number, len(idlers))
        when = now - timedelta(days * (1 - number / entries))
        heard = verdict(idlers[place], time=when, **({} if turn % 2 else ALARM))
        stopped = heard.model_copy(update={"condition": "stopped", "held": heard.standing})
        tables.add_to_log_only(db, LogEntry(event=new_event(heard, heard)), spectrum)
        for _ in range(ROUTINE_PER_ENTRY):
            tables.add_to_log_only(db, LogEntry(event=new_event(stopped, heard)))
        if number % 1000 == 0:
            db.commit()
    db.commit()
    db.close()
    began_s = time.monotonic()
    db = connect(path, tables.SCHEMA, tables.FORMAT, tables.UPGRADES)
    print(
        f"A log of {entries} entries with spectra and {ROUTINE_PER_ENTRY * entries} belt stops: "
        f"{size_mb(db):.0f} MB, upgraded from format 1 in {time.monotonic() - began_s:.1f} s"
    )
    return db


def fill_trends(db, idlers, days):
    """Through the daemon's own writer. Old time goes in as coarse steps, since fine ones expire."""
    db.execute("PRAGMA synchronous = OFF")
    alarm, before_mb, now_s = verdict(**ALARM), size_mb(db), int(time.time())
    at_s = now_s - round(days * tables.DAY_S)
    while at_s < now_s:
        step_s = min(r.step_s for r in tables.ROLL_UPS.values() if now_s - at_s <= r.kept_s)
        step = Sample("cv01", "", at_s)
        step.add(alarm, step_s)
        tables.add_samples(db, [replace(step, idler=idler) for idler in idlers], step_s)
        at_s += step_s
        if at_s % tables.DAY_S < step_s:
            db.commit()
    print(f"Trends of {len(idlers)} idlers for {days:g} days: {size_mb(db) - before_mb:.0f} MB")


def size_mb(db):
    db.commit()
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return db.execute(query).fetchone()[0] / 1e6


def watch(daemon, what, seconds):
    def dropped():
        return sum(idler["dropped"] for idler in daemon.idlers().values())

    def busy_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    main = psutil.Process(daemon.process.pid)
    processes = [main, *main.children(recursive=True)]
    dropped_before, busy_before_s = dropped(), busy_s()
    time.sleep(seconds)
    share = (busy_s() - busy_before_s) / seconds
    memory_mb = sum(process.memory_full_info().pss for process in processes) / 1e6
    print(
        f"{what}: {dropped() - dropped_before} windows dropped in {seconds} s, "
        f"{share:.0%} of a core, {memory_mb:.0f} MB (load average {os.getloadavg()[0]:.1f})"
    )


def time_pages(browser, url):
    for name, (path, *sign) in PAGES.items():
        first_ms, again_ms = [], []
        for _ in range(LOADS):
            with new_page(browser) as page:
                for times_ms in (first_ms, again_ms):
                    page.goto(url + path, wait_until="commit")
                    times_ms.append(page.evaluate(WHEN_PAINTED, sign))
        print(
            f"{name}: {statistics.median(first_ms):.0f} ms with an empty cache, "
            f"then {statistics.median(again_ms):.0f} ms (medians of {LOADS})"
        )
    with new_page(browser) as page:
        for span in tables.ROLL_UPS:
            began_s = time.monotonic()
            trend = page.request.get(f"{url}/api/trend?conveyor=cv01&idler=001&span={span}").json()
            took_ms = 1000 * (time.monotonic() - began_s)
            print(f"Trend of the last {span}: {len(trend['steps'])} steps in {took_ms:.0f} ms")


def time_exports(url):
    """Each list at its usual size, and at ten times that."""
    paths = ["work-list.csv", "work-list.xlsx"]
    for days in (7, 70):
        first_day = datetime.now(UTC).date() - timedelta(days - 1)
        paths += [f"planner.xlsx?from={first_day}", f"events.csv?from={first_day}"]
    for path in paths:
        began_s = time.monotonic()
        with urllib.request.urlopen(f"{url}/export/{path}") as response:
            size_kb = len(response.read()) / 1000
        print(f"{path}: {size_kb:.0f} kB in {time.monotonic() - began_s:.2f} s")


def time_dashboard(browser, folder, names, seconds):
    count = min(CHANNELS, len(names))
    channels = [simulate(30, "A0" if seed else "A32", seed) for seed in range(count)]
    files = [write_wav(folder / f"{n}.wav", *channels) for n in range(0, len(names), count)]
    idlers = {
        name: {"file": files[n // count], "channel": n % count + 1} for n, name in enumerate(names)
    }
    with Daemon(write_site(folder, idlers)) as daemon:
        daemon.wait_for(names[0], 180, condition="alarm")
        url = daemon.status()["dashboard"]
        watch(daemon, "No page open", seconds)
        time_pages(browser, url)
        time_exports(url)
        with new_page(browser) as first:
            for path in ("/", "/events", IDLER_PAGE):
                first.context.new_page().goto(url + path)
            watch(daemon, "All three pages open", seconds)
        download = [sys.executable, "-c", DOWNLOAD, f"{url}/export/events.csv"]
        with subprocess.Popen(download) as fetch:
            watch(daemon, "Exporting the whole log", seconds)
            fetch.terminate()


def time_survey(browser, folder, count):
    recording = write_wav(folder / "fault.wav", simulate(40, "A32"))
    analysis, *_ = Analyzer(PAPER_IDLER).analyze(recording)
    out, began_s = folder / "survey.html", time.process_time()
    write_survey([replace(analysis, file=folder / f"{n}.wav") for n in range(count)], out)
    took_s, size = time.process_time() - began_s, out.stat().st_size / 1e6
    with new_page(browser) as page:
        page.goto(out.as_uri(), wait_until="commit")
        ranked_ms = page.evaluate(WHEN_PAINTED, ["tbody tr", count])
        whole_ms = page.evaluate(WHEN_PAINTED, [".suspect", count])
    print(
        f"Survey of {count} suspects: {took_s:.0f} s of CPU, {size:.0f} MB; "
        f"the ranking shows in {ranked_ms:.0f} ms, and all of it in {whole_ms:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--idlers", type=int, default=128)
    parser.add_argument("--days", type=float, default=366)
    parser.add_argument("--entries", type=int, default=tables.ENTRIES_KEPT[False])
    parser.add_argument("--seconds", type=int, default=60, help="of each measurement of load")
    parser.add_argument("--recordings", type=int, default=500, help="in the survey")
    options = parser.parse_args()
    names = [f"{number:03}" for number in range(options.idlers)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        db = fill_log(folder / "data" / "history.sqlite", names, options.days, options.entries)
        fill_trends(db, names, options.days)
        db.close()
        with chromium() as browser:
            time_dashboard(browser, folder, names, options.seconds)
            time_survey(browser, folder, options.recordings)


if __name__ == "__main__":
    main()
