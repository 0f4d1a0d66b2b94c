import pytest

from idlerwatch.diagnosis.peers import Peers as Conveyor
from scenes import NOW, conditions, hiss, idler, monitor

COUNT = 4


@pytest.fixture
def line():
    """Four healthy idlers with their baselines learned, and a way to play on."""
    sounds = [idler(seed=seed) for seed in range(COUNT)]
    conveyor = Conveyor([monitor(name=str(index)) for index in range(COUNT)])

    def play(seconds, alter=lambda index, window, second: window, speed=1):
        heard = [[] for _ in sounds]
        for second in range(seconds):
            windows = [sound.window(speed) for sound in sounds]
            for index, window in enumerate(windows):
                heard[index].append(conveyor.process(str(index), alter(index, window, second), NOW))
        return heard

    play(30)
    return sounds, play


def test_rain_on_every_microphone_is_no_fault(line):
    _, play = line
    for verdicts in play(50, lambda index, window, second: window + hiss(0.02, second)):
        assert conditions(verdicts) == {"ok"} and "Most microphones" in verdicts[-1].reason


def test_a_rhythm_that_reaches_every_microphone_alike_is_no_fault(line):
    _, play = line
    machine = idler("A21", 10, seed=9)

    def overhear(index, window, second):
        if index == 0:
            machine.window()
        return window + machine.defect_sound

    assert all("alarm" not in conditions(v) and v[-1].condition == "ok" for v in play(60, overhear))


def test_a_jam_at_one_idler_alarms(line):
    sounds, play = line
    sounds[2].fail("D1")
    assert [verdicts[-1].condition for verdicts in play(45)] == ["ok", "ok", "alarm", "ok"]


def test_neighbours_point_to_the_source(line):
    sounds, play = line
    sounds[1].fail("A31", 0)
    heard = play(
        45, lambda index, window, _: window + (index in (0, 2)) * 0.15 * sounds[1].defect_sound
    )
    last = [verdicts[-1] for verdicts in heard]
    assert [(v.condition, v.source) for v in last] == [
        ("watch", "1"),
        ("alarm", None),
        ("watch", "1"),
        ("ok", None),
    ]


def test_one_quiet_microphone_is_deaf_and_all_are_a_stop(line):
    _, play = line
    heard = play(8, lambda index, window, _: window * (0.05 if index == 0 else 1))
    assert [verdicts[-1].sensor for verdicts in heard] == ["muffled", "ok", "ok", "ok"]
    play(10)
    assert all(conditions(verdicts) == {"stopped"} for verdicts in play(8, speed=0))
