"""Which input a configured device name means, whatever order the cards appeared in."""

import re
from pathlib import Path
from typing import NamedTuple

from idlerwatch.core.errors import UserError

_CARD_INPUT = re.compile(r"\((?:plug)?hw:(\d+),\d+\)$")
_UNSTABLE = re.compile(r"\d+|.*\b(plug)?hw:\d.*|(sys)?default|pulse|pipewire|jack", re.IGNORECASE)


class Card(NamedTuple):
    number: int
    id: str
    product: str
    usb_port: str | None


def require_stable(name: str) -> str:
    """Refuse a name that may mean another microphone tomorrow."""
    if _UNSTABLE.fullmatch(name):
        raise ValueError(
            f"{name!r} may refer to another microphone after a reboot or an unplugging; "
            "use a name from `idlerwatch devices`"
        )
    return name


def list_cards(root: Path = Path("/")) -> list[Card]:
    """The kernel's sound cards. Unlike PortAudio's list, this has those that are in use."""
    table = root / "proc/asound/cards"
    text = table.read_text(errors="replace") if table.exists() else ""
    cards = []
    for number, name, product in re.findall(r"^ ?(\d+) \[(\S+) *\]: .*? - (.*)$", text, re.M):
        interface = (root / f"sys/class/sound/card{number}/device").resolve().name
        port = re.fullmatch(r"(\d+-[\d.]+):[\d.]+", interface)
        cards.append(Card(int(number), name, product, f"usb:{port[1]}" if port else None))
    return cards


def card_number(input_name: str) -> int | None:
    """The card behind one of PortAudio's inputs, or None for a name from asound.conf."""
    found = _CARD_INPUT.search(input_name)
    return int(found[1]) if found else None


def stable_name(card: Card, cards: list[Card]) -> str:
    """What to call this card in the configuration."""
    return card.id if _matching_cards(card.id, cards) == [card] else card.usb_port or card.id


def is_alias(input_name: str) -> bool:
    return card_number(input_name) is None and not _UNSTABLE.fullmatch(input_name)


def choose_input(wanted: str, inputs: list[str], cards: list[Card]) -> str:
    """The one of PortAudio's `inputs` that `wanted` names. There is no second choice."""
    aliases = list(filter(is_alias, inputs))
    found = [name for name in aliases if name.lower() == wanted.lower()]
    matching = _matching_cards(wanted, cards)
    if len(found) == 1:
        return found[0]
    if len(matching) == 1:
        for name in inputs:
            if card_number(name) == matching[0].number:
                return name
        raise UserError("the card is in use by another program, or has no input that may be opened")
    rivals = [stable_name(card, cards) for card in matching] or [
        name for name in aliases if wanted.lower() in name.lower()
    ]
    if len(rivals) > 1:
        raise UserError(f"the name is ambiguous; use one of {', '.join(rivals)}")
    present = [stable_name(card, cards) for card in cards] + aliases
    raise UserError(f"no such device (present: {', '.join(present) or 'none'})")


def _matching_cards(wanted: str, cards: list[Card]) -> list[Card]:
    wanted = wanted.lower()
    for card in cards:
        if wanted == card.usb_port:
            return [card]
        if wanted == card.id.lower():
            # The kernel calls identical cards X, X_1, X_2 in the order in which they appear.
            twins = [other for other in cards if other.product == card.product]
            stem = _stem(card.id)
            automatic = any(other.id == stem for other in twins)
            return [other for other in twins if _stem(other.id) == stem] if automatic else [card]
    words = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
    return [card for card in cards if words.search(card.product.lower())]


def _stem(card_id: str) -> str:
    return re.sub(r"_[0-9A-F]{1,2}$", "", card_id)
