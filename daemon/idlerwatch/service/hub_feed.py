"""The hub's two subscriptions, and what each message means."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from idlerwatch.core.events import REMOVED
from idlerwatch.core.messages import Event
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.packets import Received
from idlerwatch.outputs.subscriber import Subscriber
from idlerwatch.outputs.topics import ONLINE, NodeInfo, State, idler_topic, node_topic
from idlerwatch.service.hub_boundary import AnyVerdict
from idlerwatch.service.hub_log import HubLog
from idlerwatch.service.hub_site import HubSite

log = logging.getLogger(__name__)

UNREADABLE_SHOWN_S = 600
"""How long the pages mention a message that could not be read."""


class HubFeed:
    """Events come through a session that the broker keeps while the hub is away. States come
    through another, so that heartbeats do not fill that session's queue."""

    def __init__(self, settings: MqttSettings, node: str, site: HubSite, hub_log: HubLog) -> None:
        self._site, self._log = site, hub_log
        self._unreadable: tuple[float, str] | None = None
        name = site.name
        present = [node_topic(name, "+", "status"), node_topic(name, "+", "info")]
        present.append(idler_topic(name, "+", "+", "state"))
        events = {idler_topic(name, "+", "+", "event"): 1}
        client_id = f"idlerwatch:{name}:{node}:hub"
        self.states = Subscriber(settings, client_id, dict.fromkeys(present, 0), self.hear)
        self.events = Subscriber(settings, f"{client_id}-events", events, self.hear, True)

    def start(self) -> None:
        self.states.start()
        self.events.start()

    def close(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Subscriber.close, (self.states, self.events)))

    def problems(self) -> list[str]:
        problems = self.states.problems() or self.events.problems()
        if self._unreadable and time.monotonic() - self._unreadable[0] < UNREADABLE_SHOWN_S:
            problems.append(self._unreadable[1])
        return problems

    def hear(self, messages: Sequence[Received]) -> None:
        """Raises OSError if events cannot be stored, so that the broker keeps them."""
        now_s, events = time.monotonic(), []
        for message in messages:
            try:
                if event := self._take(message, now_s):
                    events.append(event)
            except ValueError:
                self._note_unreadable(message.topic, now_s)
        if events and not self._log.add_events(events, now_s):
            raise OSError("the history cannot be saved")

    def _take(self, message: Received, now_s: float) -> Event | None:
        """An empty message takes back what was retained on its topic."""
        match message.topic.split("/")[2:], message.payload:
            case [node, "status"], b"":
                self._site.forget_node(node)
            case [node, "status"], word:
                self._site.hear_status(node, word == ONLINE)
            case [conveyor, idler, "state"], b"":
                self._site.forget_idler((conveyor, idler))
            case _, b"":
                pass
            case [node, "info"], payload:
                if (info := NodeInfo.model_validate_json(payload)).node != node:
                    raise ValueError("it is about another node")
                self._site.hear_info(info)
                self._log.follow_renames(info)
            case [conveyor, idler, "state"], payload:
                state = _about(State, payload, conveyor, idler)
                self._site.hear_state(state, message.retained, now_s)
            case [conveyor, idler, "event"], payload:
                event = _about(Event, payload, conveyor, idler)
                if event.reason == REMOVED:  # its last state may have expired meanwhile
                    self._site.forget_idler((conveyor, idler), unless_heard_after=event.time)
                return event
        return None

    def _note_unreadable(self, topic: str, now_s: float) -> None:
        problem = f"A message on {topic!r} cannot be read. If its PC is newer, upgrade the hub."
        if not self._unreadable or now_s - self._unreadable[0] >= UNREADABLE_SHOWN_S:
            self._unreadable = now_s, problem
            log.warning("%s", problem)


def _about(kind: type[AnyVerdict], payload: bytes, conveyor: str, idler: str) -> AnyVerdict:
    """The broker's access rules go by the topic, so a message counts only for its own."""
    verdict = kind.model_validate_json(payload)
    if (verdict.conveyor, verdict.idler) != (conveyor, idler):
        raise ValueError("it is about another idler")
    return verdict
