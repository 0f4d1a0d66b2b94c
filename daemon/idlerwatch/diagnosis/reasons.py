"""The words in which a verdict is explained to a fitter."""

from collections.abc import Sequence

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.geometry import Geometry

DAMAGE = {
    "outer_race": "a damaged outer bearing race",
    "inner_race": "a damaged inner bearing race",
    "rolling_element": "a damaged bearing ball",
    "cage": "a broken bearing cage",
    "eccentric": "a roller running out of true",
    "contamination": "dirt in the bearing",
    "corrosion": "a rusty bearing",
    "raceway_wear": "a worn-through raceway",
    "jammed": "a jammed roller",
    "shell_worn": "a worn-through shell",
}

SENSOR_REASONS: dict[Sensor, str] = {
    "no_audio": "No sound is arriving; check the microphone's cable, interface or stream.",
    "silent": "The microphone is silent; check its cable, power and gain.",
    "stuck": "The microphone keeps sending the same values; check or restart its interface.",
    "clipping": "The sound is too loud for the microphone's input; turn its gain down.",
    "invalid": "The microphone sends values that are not sound; check its interface.",
    "hum": "The microphone gives only mains hum; check its cable and connector.",
    "muffled": "The microphone sounds muffled; clear it of dust, mud, water or ice.",
}
STOPPED = "The belt is not running, so the idler cannot be judged."
STARTING = "The belt has just started, so the idler cannot be judged yet."
LISTENING = "Too little has been heard yet to judge the idler."
NOT_TURNING = (
    "No roller is heard turning: the belt is standing, or the microphone has too little gain or "
    "is too far from it."
)
CLICKING = "Regular clicks hide the idler's own sound."
SOUND = "Nothing abnormal is heard."
NO_KNOCKING = "No abnormal knocking is heard, but the idler's normal level is not known."
SHARED = "A new noise is heard, but the neighbours hear it too, so it is not this idler's."
PENDING = "Something is heard, but it has not lasted long enough to count as a fault."


def knocking(fault: str, roller: str | None, rate_hz: float, large: bool) -> str:
    if fault in DAMAGE:
        match = f"the rate of {DAMAGE[fault]}" + (f" in the {roller} roller" if roller else "")
    else:
        match = "the rate asked for" if fault == "periodic" else "which fits no known part"
    sound = "knocking" if large else "new, faint ticking"
    return f"there is {sound} {rate_hz:.1f} times a second, {match}"


def louder(rise_db: float, centre_hz: float, *, alone: bool, jammed: bool) -> str:
    if not (alone or jammed):
        return f"it is {rise_db:.0f} dB louder than normal around {centre_hz / 1000:.1f} kHz"
    noise = "a steady hiss" if jammed else "a new noise"
    where = " at this idler alone" if alone else ""
    cause = ", as when a roller jams" if jammed else ""
    return f"{noise}, {rise_db:.0f} dB above normal, is heard{where}{cause}"


def sounds_like(fault: str) -> str:
    return f"it sounds like {DAMAGE.get(fault, fault)}"


def finding(clauses: Sequence[str], position_m: float | None, error_m: float | None) -> str:
    sentence = ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    if position_m is not None:
        sentence += f"; look at {position_m:g} m"
        sentence += f", give or take {error_m:g} m" if error_m and error_m >= 1 else ""
    return f"{sentence[:1].upper()}{sentence[1:]}."


def overheard(source: str) -> str:
    return f"The fault heard here is louder at {source}, so check that idler first."


def wrong_speed(geometry: Geometry, heard: float, stated: float, *, by_plc: bool) -> str:
    """`heard` and `stated` are ratios to the configured speed."""
    usual, unit = (geometry.rpm, "rpm") if geometry.rpm else (geometry.belt_speed_m_s or 1, "m/s")
    digits = 0 if geometry.rpm else 1
    whose = " as the PLC says" if by_plc else ""
    return (
        f"The rollers turn as at {usual * heard:.{digits}f} {unit}, not "
        f"{usual * stated:.{digits}f}{whose}."
    )


def interference(rate_hz: float) -> str:
    return (
        f"The recording equipment clicks or buzzes exactly {rate_hz:.1f} times a second; check its "
        "power supply, cable, buffers and codec."
    )
