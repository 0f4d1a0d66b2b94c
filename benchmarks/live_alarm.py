"""The live daemon on mosquitto hears a real bearing on a simulated belt whose speed is set wrong.

python -m benchmarks.live_alarm DATA_FOLDER [--level 16] [--healthy 130] [--error 0.2] [--seed 1]

The real inner-race recording is placed between two of four microphones. Its level is that of
the whole recording, of which the knocks are a small part. The command takes four minutes in real
time, and exits 1 unless exactly one alarm is published, with the right frame.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from idlerwatch.audio.decode import read_windows
from live_belt import FIRST_M, FRAME_M, SPACING_M, alarms_raised, hear_live, record, simulated_belt

RECORDING = "bearing-sound/inner_race-600.flac"
RPM, DIAMETER_MM = 645, 89
ORDERS = {"outer_race": 3.578, "inner_race": 5.422, "rolling_element": 4.677, "cage": 0.398}
"""Of the recorded bearing, as its data set gives them."""
FAULTY_S = 120


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--level", type=float, default=16, help="dB over the belt, at 1 m")
    parser.add_argument("--healthy", type=int, default=130, help="seconds before the fault")
    parser.add_argument("--error", type=float, default=0.2, help="of the configured speed")
    parser.add_argument("--seed", type=int, default=1, help="of the belt, and chooses the frame")
    parser.add_argument("--speed", type=float, default=1, help="times real time")
    options = parser.parse_args()

    speed_m_s = np.pi * DIAMETER_MM / 1000 * RPM / 60
    geometry = {"belt_speed_m_s": speed_m_s, "roller_diameter_mm": DIAMETER_MM, "orders": ORDERS}
    belt = simulated_belt(4, options.seed, geometry)
    healthy = record(belt, options.healthy)
    samples = np.concatenate([window[0] for window in read_windows(options.data / RECORDING)])
    frame_m = FIRST_M + SPACING_M + FRAME_M * (1 + options.seed % 3)
    fault = belt.fail(samples, frame_m, level_db=options.level)
    sound = np.concatenate([healthy, record(belt, FAULTY_S)])
    configured = geometry | {"belt_speed_m_s": speed_m_s * (1 + options.error)}
    with tempfile.TemporaryDirectory() as folder:
        events = hear_live(folder, sound, configured, options.speed)

    print(
        f"A real inner race at {fault.position_m} m; the speed is set {options.error:+.0%} wrong."
    )
    for event in events:
        keys = ("time", "idler", "condition", "fault", "position_m", "source", "reason")
        print(*(event[key] for key in keys if event[key] is not None), sep="  ")
    alarms = alarms_raised(events)
    places_m = [event["position_m"] for event in alarms]
    print(f"{len(alarms)} alarm(s), at {places_m} m")
    sys.exit(places_m != [fault.position_m])


if __name__ == "__main__":
    main()
