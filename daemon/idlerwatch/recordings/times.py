"""Places in a recording, as a player shows them."""


def clock_words(seconds: float) -> str:
    """Such as "2:15" or "1:02:15"."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def span_words(start_s: float | None, end_s: float | None) -> str:
    """Such as "0:45-1:00", or nothing."""
    if start_s is None or end_s is None:
        return ""
    return f"{clock_words(start_s)}-{clock_words(end_s)}"
