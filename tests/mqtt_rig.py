"""The topics of the node pit/pc1, and the events that a subscriber has had."""

import itertools

STATE, WINDOW, EVENT = (f"idlerwatch/pit/cv01/042/{kind}" for kind in ("state", "window", "event"))
STATUS = "idlerwatch/pit/pc1/status"


def ids(seen, topic="idlerwatch/+/+/+/event"):
    """Event ids in order of arrival. Only an immediate repeat is folded away."""
    return [key for key, _ in itertools.groupby(m.json["id"] for m in seen.on(topic))]
