"""Each verdict's reason, in one sentence for a fitter."""

from idlerwatch.core.messages import Sensor
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.testimony import CLEAR_RHYTHM, Testimony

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
    "clipping": "The microphone is overloaded; turn its gain down.",
    "invalid": "The microphone sends values that are not sound; check its interface.",
    "hum": "The microphone gives only mains hum; check its cable and connector.",
    "muffled": "The microphone sounds muffled; clear it of dust, mud, water or ice.",
}
STOPPED = "The belt is not running, so the idler cannot be judged."
SETTLING = "The belt is starting or changing speed, so the idler cannot be judged yet."


def explain(said: Testimony, fault: str) -> str:
    if said.source:
        return f"The knocking heard here is louder at {said.source}, so check that idler first."
    clauses = []
    if rhythm := said.rhythm:
        knocking = "knocking" if rhythm.significance >= CLEAR_RHYTHM else "faint ticking"
        match = f"the rate of {DAMAGE[rhythm.name]}" if rhythm.name in DAMAGE else None
        match = match or (
            "the rate asked for" if rhythm.name == "periodic" else "from no clear part"
        )
        clauses.append(f"there is {knocking} {rhythm.rate_hz:.1f} times a second, {match}")
    if said.rise_db and said.lone_hiss and not said.rhythm:
        clauses.append(
            f"a new noise, {said.rise_db:.0f} dB above normal, is heard at this idler alone"
            + (", as when a roller jams" if fault == "unidentified" else "")
        )
    elif said.rise_db:
        clauses.append(
            f"it is {said.rise_db:.0f} dB louder than normal around {said.rise_hz / 1000:.1f} kHz"
        )
    if said.label:
        named = fault_of(said.label) or said.label
        clauses.append(f"it sounds like {DAMAGE.get(named, named)}")
    sentence = ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    return f"{sentence[:1].upper()}{sentence[1:]}."


def explain_ok(said: Testimony) -> str:
    if said.masked:
        return "Most microphones hear the same new noise, so it is not this idler's."
    if said.waiting:
        return "Something is heard, but it has not lasted long enough to count as a fault."
    return "Nothing abnormal is heard."
