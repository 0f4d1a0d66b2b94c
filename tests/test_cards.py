import pytest

from idlerwatch.audio.cards import Card, choose_input, list_cards, require_stable, stable_name
from idlerwatch.core.errors import UserError

ONBOARD = Card(0, "PCH", "HDA Intel PCH", None)
INTERFACE = Card(1, "UMC1820", "UMC1820", "usb:1-4")
TWINS = [
    Card(2, "Device", "USB Audio Device", "usb:1-1.1"),
    Card(3, "Device_1", "USB Audio Device", "usb:1-1.2"),
]


def inputs(cards):
    return [f"{card.product}: USB Audio (hw:{card.number},0)" for card in cards] + ["default"]


def choose(wanted, cards):
    return choose_input(wanted, inputs(cards), cards)


@pytest.mark.parametrize("wanted", ["UMC1820", "umc1820", "usb:1-4"])
def test_a_name_follows_its_card_when_the_indices_change(wanted):
    assert choose(wanted, [ONBOARD, INTERFACE]).endswith("(hw:1,0)")
    rebooted = [INTERFACE._replace(number=0), ONBOARD._replace(number=1)]
    assert choose(wanted, rebooted) == "UMC1820: USB Audio (hw:0,0)"


@pytest.mark.parametrize("wanted", ["USB Audio Device", "Device", "Device_1"])
def test_identical_microphones_are_ambiguous_by_any_name_that_the_kernel_gave(wanted):
    with pytest.raises(UserError, match=r"ambiguous; use one of usb:1-1\.1, usb:1-1\.2"):
        choose(wanted, TWINS)


def test_a_twin_that_is_in_use_still_makes_the_name_ambiguous():
    with pytest.raises(UserError, match="ambiguous"):
        choose_input("Device", inputs(TWINS[:1]), TWINS)


def test_identical_microphones_are_told_apart_by_port_or_by_a_given_id():
    assert choose("usb:1-1.2", TWINS).endswith("(hw:3,0)")
    named = [card._replace(id=f"belt_{card.number}") for card in TWINS]
    assert choose("belt_2", named).endswith("(hw:2,0)")
    assert [stable_name(card, named) for card in named] == ["belt_2", "belt_3"]


def test_a_missing_device_is_never_replaced_by_a_similar_one():
    with pytest.raises(UserError, match=r"no such device \(present: UMC1820, mic10\)"):
        choose_input("mic1", [*inputs([INTERFACE]), "mic10"], [INTERFACE])
    with pytest.raises(UserError, match="no such device"):
        choose("UMC182", [INTERFACE])


def test_a_card_that_portaudio_cannot_open_is_in_use_rather_than_missing():
    with pytest.raises(UserError, match="in use"):
        choose_input("UMC1820", [], [INTERFACE])


@pytest.mark.parametrize("name", ["1", "hw:1,0", "plughw:1", "default", "Pulse", "X (hw:2,0)"])
def test_indices_and_defaults_are_refused(name):
    with pytest.raises(ValueError, match="another microphone"):
        require_stable(name)


def test_cards_are_read_from_the_kernel(tmp_path):
    assert list_cards(tmp_path) == []
    (tmp_path / "proc/asound").mkdir(parents=True)
    (tmp_path / "proc/asound/cards").write_text(
        " 0 [PCH            ]: HDA-Intel - HDA Intel PCH\n"
        "                      HDA Intel PCH at 0xf7f10000 irq 33\n"
        "12 [a_long_card_id1]: USB-Audio - Mic - model 2\n"
        "                      Maker Mic at usb-0000:00:14.0-1.2, full speed\n"
    )
    for number, device in ((0, "0000:00:1f.3"), (12, "usb1/1-1/1-1.2/1-1.2:1.0")):
        (card := tmp_path / f"sys/class/sound/card{number}").mkdir(parents=True)
        (card / "device").symlink_to(tmp_path / "sys/devices" / device)
    usb = Card(12, "a_long_card_id1", "Mic - model 2", "usb:1-1.2")
    assert list_cards(tmp_path) == [ONBOARD, usb]
