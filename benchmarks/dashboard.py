"""The history's size, the dashboard's speed with 128 idlers and a year behind them, and the survey.

    python -m benchmarks.dashboard [DATA_DIR]

All sound is simulated. It takes about ten minutes and 2 GB of disk. With DATA_DIR, the year of
history is kept there for the next run.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import psutil

from idlerwatch.core.messages import Event
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.recordings.analysis import Analyzer
from idlerwatch.reports.survey import write_survey
from idlerwatch.storage import history_tables as tables
from idlerwatch.storage.database import open_database
from idlerwatch.storage.history_records import Entry, Sample, Spectrum

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import chromium, new_page
from rig import Daemon, simulate, write_site, write_wav

IDLERS = [f"{number:03}" for number in range(128)]
CHANNELS = 16
YEAR_S = 366 * tables.DAY_S
LOADS, WATCH_S, RECORDINGS = 5, 60, 500
IDLER_PAGE = "/idler?conveyor=cv01&idler=000"
PAGES = {
    "Overview": ("/", ".idler", len(IDLERS)),
    "Events": ("/events", "#entries .row", 25),
    "Idler, verdict shown": (IDLER_PAGE, ".witness", 3),
    "Idler, three plots drawn": (IDLER_PAGE, ".plot:not([data-empty])", 3),
}
DOWNLOAD = "import sys, urllib.request as r; r.urlopen(sys.argv[1]).read()"
WHEN_PAINTED = """([selector, count]) => new Promise((done) => {
    const look = () => requestAnimationFrame(
        document.querySelectorAll(selector).length >= count ? () => done(performance.now()) : look);
    look();
})"""


def fill_a_year(path, analysis):
    """Through the daemon's own writer. Old time goes in as coarse steps, since fine ones expire."""
    db = open_database(path, tables.SCHEMA, tables.FORMAT)
    db.execute("PRAGMA synchronous = OFF")
    second = Sample("cv01", "", 0)
    second.add(analysis.verdict)
    now_s = int(time.time())
    at_s = now_s - YEAR_S
    while at_s < now_s:
        step_s = min(r.step_s for r in tables.ROLL_UPS.values() if now_s - at_s <= r.kept_s)
        totals = {name: total * step_s * 1.001 for name, total in second.totals.items()}
        totals |= {name: round(total) for name, total in totals.items() if name.endswith("_s")}
        tables.add_samples(db, (Sample("cv01", idler, at_s, 90, totals) for idler in IDLERS))
        at_s += step_s
        if at_s % tables.DAY_S < step_s:
            tables.prune(db)
            db.commit()
    print(f"Trends of {len(IDLERS)} idlers for a year: {size_mb(db):.0f} MB")

    spectrum = Spectrum.of(analysis.evidence)
    for routine, count in tables.ENTRIES_KEPT.items():
        for number in range(count):
            fields = dict(analysis.verdict) | {
                "conveyor": "cv01",
                "idler": IDLERS[number % len(IDLERS)],
                "time": datetime.fromtimestamp(now_s - YEAR_S * (1 - number / count), UTC),
                "condition": "stopped" if routine else "alarm",
            }
            event = Event(**fields, id=str(uuid.uuid4()), previous="ok")
            tables.add_entry(db, Entry(event=event), None if routine else spectrum)
            if number % 1000 == 0:
                db.commit()
    print(f"With the log at its limits, each entry as long as an alarm's: {size_mb(db):.0f} MB")
    db.close()


def size_mb(db):
    db.commit()
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return db.execute(query).fetchone()[0] / 1e6


def watch(daemon, what):
    def dropped():
        return sum(idler["dropped"] for idler in daemon.idlers().values())

    process, before = psutil.Process(daemon.process.pid), dropped()
    busy_s = sum(process.cpu_times()[:2])
    time.sleep(WATCH_S)
    share = (sum(process.cpu_times()[:2]) - busy_s) / WATCH_S
    print(
        f"{what}: {dropped() - before} of {WATCH_S * len(IDLERS)} windows dropped, "
        f"{share:.0%} of a core, {process.memory_full_info().pss / 1e6:.0f} MB "
        f"(load average {os.getloadavg()[0]:.1f})"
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
            trend = page.request.get(f"{url}/api/trend?conveyor=cv01&idler=077&span={span}").json()
            took_ms = 1000 * (time.monotonic() - began_s)
            print(f"Trend of the last {span}: {len(trend['steps'])} steps in {took_ms:.0f} ms")


def time_dashboard(browser, folder):
    channels = [simulate(30, "A0" if seed else "A32", seed) for seed in range(CHANNELS)]
    files = [write_wav(folder / f"{n}.wav", *channels) for n in range(len(IDLERS) // CHANNELS)]
    idlers = {
        name: {"file": files[n // CHANNELS], "channel": n % CHANNELS + 1}
        for n, name in enumerate(IDLERS)
    }
    with Daemon(write_site(folder, idlers)) as daemon:
        daemon.wait_for(IDLERS[0], 180, condition="alarm")
        url = daemon.status()["dashboard"]
        watch(daemon, "No page open")
        time_pages(browser, url)
        with new_page(browser) as first:
            for path in ("/", "/events", IDLER_PAGE):
                first.context.new_page().goto(url + path)
            watch(daemon, "All three pages open")
        with subprocess.Popen(
            [sys.executable, "-c", DOWNLOAD, f"{url}/export/events.csv"]
        ) as fetch:
            watch(daemon, "Exporting the whole log")
            fetch.terminate()


def time_survey(browser, folder, analysis):
    out, began_s = folder / "survey.html", time.process_time()
    write_survey([analysis] * RECORDINGS, out)
    took_s, size = time.process_time() - began_s, out.stat().st_size / 1e6
    with new_page(browser) as page:
        page.goto(out.as_uri(), wait_until="commit")
        ranked_ms = page.evaluate(WHEN_PAINTED, ["tbody tr", RECORDINGS])
        whole_ms = page.evaluate(WHEN_PAINTED, [".suspect", RECORDINGS])
    print(
        f"Survey of {RECORDINGS} suspects: {took_s:.0f} s of CPU, {size:.0f} MB; "
        f"the ranking shows in {ranked_ms:.0f} ms, and all of it in {whole_ms:.0f} ms"
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute()
        folder.mkdir(exist_ok=True)
        recording = write_wav(folder / "fault.wav", simulate(40, "A32"))
        (analysis,) = Analyzer(PAPER_IDLER, None, [], None).analyze(recording)
        if not (history := folder / "data" / "history.sqlite").exists():
            fill_a_year(history, analysis)
        with chromium() as browser:
            time_dashboard(browser, folder)
            time_survey(browser, folder, analysis)


if __name__ == "__main__":
    main()
