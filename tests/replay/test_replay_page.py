"""The replay's page, by its structure."""

import itertools
import random
import re

import pytest
from lxml import html

from controller.replay.page import NARROW, WIDE, Plot, render_page

FLOOR_KWH, ALWAYS_ON_KWH = 17738.0, 21529.0


def policy(label, energy_kwh, delay_s, used_by=""):
    return {
        "policy": label.split()[0],
        "label": label,
        "used_by": used_by,
        "energy_kwh": energy_kwh,
        "saved_kwh": ALWAYS_ON_KWH - energy_kwh,
        "idle_waste_share": (energy_kwh - FLOOR_KWH) / (ALWAYS_ON_KWH - FLOOR_KWH),
        "mean_boot_delay_s": delay_s,
        "mean_wait_s": 6000.0,
        "cycles_per_node_day": 1.6,
    }


ALWAYS_ON = policy("always-on", ALWAYS_ON_KWH, 0)
POLICIES = [
    ALWAYS_ON,
    policy("timeout 30m", 18310, 42.2, "CLUES, OpenPBS"),
    policy("timeout 0s", 17851, 97.6),
    policy("timeout 1h", 18638, 33.3),
    policy("adaptive 20s", 18345, 20.5),
    policy("adaptive 40s", 18041, 39),
]


def page(policies=POLICIES, **changes):
    document = {"log": "kth.swf.gz", "format": "SWF", "jobs": 4010, "days": 56.3, "nodes": 100, "cores_per_node": 1}
    document |= {"load": 0.67, "always_on_kwh": ALWAYS_ON_KWH, "floor_kwh": FLOOR_KWH, "skipped": [], "notes": []}
    return html.fromstring(render_page(document | {"policies": policies} | changes))


def spots(plot):
    moves = plot.xpath(".//g/path[@class='marker']/@transform")
    return [tuple(map(float, re.findall(r"[-\d.]+", move))) for move in moves]


def read_off(plot, spot):
    """As a reader would: from the grid lines and the numbers beside them."""
    values = []
    for axis, at in zip("xy", spot, strict=True):
        ticks = plot.xpath(f"text[@class='tick {axis}']")
        (a, low), (b, high) = (
            (float(tick.getprevious().get(f"{axis}1")), float(tick.text.replace(",", "")))
            for tick in (ticks[0], ticks[-1])
        )
        values.append(low + (high - low) * (at - a) / (b - a))
    return values


@pytest.mark.parametrize("width", [0, 1])
def test_points_stand_where_the_axes_say_and_each_kind_is_one_curve(width):
    plot = page().find_class("plot")[width]
    found = spots(plot)
    for spot, shown in list(zip(found, POLICIES, strict=True))[1:]:
        delay_s, kwh = read_off(plot, spot)
        assert (delay_s, kwh) == (
            pytest.approx(shown["mean_boot_delay_s"], abs=0.1),
            pytest.approx(shown["energy_kwh"], abs=1),
        )
    curves = {
        curve.get("class"): [tuple(map(float, pair.split(","))) for pair in curve.get("points").split()]
        for curve in plot.find_class("curve")
    }
    assert curves == {"curve timeout": sorted(found[1:4]), "curve adaptive": found[4:]}
    assert plot.xpath("text[@class='tick x']/text()") == ["0", "20", "40", "60", "80", "100"]
    assert [title.text for title in plot.find_class("title")] == ["Energy (kWh)", "Mean boot delay per job (s)"]


def test_the_axis_is_cut_only_for_an_always_on_far_above_and_says_so():
    far, near = page(), page([ALWAYS_ON, policy("timeout 4h", 20500, 9), POLICIES[1]])
    assert far.find_class("break") and "It is cut" in far.text_content()
    assert far.find_class("label")[0].text == "always-on: 21,529 kWh"
    assert not near.find_class("break") and "It is cut" not in near.text_content()
    plot = near.find_class("plot")[0]
    assert read_off(plot, spots(plot)[0]) == pytest.approx([0, ALWAYS_ON_KWH], abs=2)


@pytest.mark.parametrize("frame", [WIDE, NARROW])
@pytest.mark.parametrize("spread", [0, 0.02, 1])
@pytest.mark.parametrize(("energy_kwh", "delay_s"), [(17745, 0), (17745, 99), (18300, 40)])
def test_labels_cover_neither_each_other_nor_a_point(frame, spread, energy_kwh, delay_s):
    chance = random.Random(1)
    crowd = [
        policy(f"{kind} {n}0m", energy_kwh + 900 * spread * chance.random(), delay_s + 50 * spread * chance.random())
        for kind in ("timeout", "adaptive")
        for n in range(1, 5)
    ]
    points = Plot([ALWAYS_ON, policy("timeout 2h", 18900, 0), *crowd], FLOOR_KWH, frame).points
    for one, other in itertools.permutations(points, 2):
        assert not one.label.box.overlaps(other.label.box)
        assert one.label.box.nearest((other.x, other.y)) != (other.x, other.y)
    assert all(0 <= p.label.box.left < p.label.box.right <= frame.width and p.label.box.top >= 0 for p in points)


@pytest.mark.parametrize(
    ("policies", "floor_kwh"),
    [
        ([ALWAYS_ON], FLOOR_KWH),
        ([ALWAYS_ON], ALWAYS_ON_KWH),
        ([ALWAYS_ON, policy("timeout 0s", FLOOR_KWH, 0)], FLOOR_KWH),
        ([policy("always-on", 0.031, 0), policy("timeout 0s", 0.012, 0.004)], 0.011),
        ([policy("always-on", 0, 0)], 0),
        ([policy("always-on", 4e7, 0), policy("adaptive 1h", 3.1e7, 3600)], 3e7),
    ],
)
def test_odd_results_stay_inside_the_plot(policies, floor_kwh):
    for frame, plot in zip((WIDE, NARROW), page(policies, floor_kwh=floor_kwh).find_class("plot"), strict=True):
        assert len(spots(plot)) == len(policies)
        assert all(0 < x < frame.width and 0 < y < frame.height for x, y in spots(plot))
        for axis in "xy":
            ticks = plot.xpath(f"text[@class='tick {axis}']/text()")
            assert 2 <= len(ticks) == len(set(ticks)) <= 10


def test_a_lone_policy_is_plotted_against_always_on():
    shown = page(POLICIES[1:2])
    assert [label.text for label in shown.find_class("label")[:2]] == ["always on: 21,529 kWh", "timeout 30m"]
    assert "always on" in shown.find_class("legend")[0].text_content() and len(shown.xpath("//tbody/tr")) == 1
    assert not shown.find_class("break")


@pytest.mark.parametrize(("cores", "said"), [(1, "1 core"), (16, "16 cores"), (None, "different sizes")])
def test_the_size_of_the_nodes(cores, said):
    assert f"100 nodes of {said}, at 67% load" in " ".join(page(cores_per_node=cores).text_content().split())


def test_the_table_and_the_lists():
    skipped = [
        {"reason": "no run time", "count": 3950, "first_line": 73},
        {"reason": "too large", "count": 1, "first_line": None},
    ]
    shown = page(skipped=skipped, notes=["A note."])

    def texts(path):
        return [" ".join(element.text_content().split()) for element in shown.xpath(path)]

    assert texts("//tbody/tr[2]/*") == [
        "timeout 30m as in CLUES, OpenPBS",
        "18,310",
        "3,219",
        "15.1%",
        "42.2",
        "100.0",
        "1.60",
    ]
    assert "Mean wait (min)" in texts("//thead//th")
    assert texts("//li") == ["3,950: no run time (first on line 73)", "1: too large", "A note."]


def test_all_text_is_escaped_and_nothing_is_fetched():
    odd = '"><script>&amp;'
    shown = page(
        [policy(f"timeout {odd}", 18000, 9, odd) | {"policy": odd}],
        log=odd,
        format=odd,
        notes=[odd],
        skipped=[{"reason": odd, "count": 1, "first_line": 1}],
    )
    assert not shown.xpath("//script | //*[@src]") and shown.xpath("//@href") == ["data:,"]
    assert "url(" not in shown.findtext(".//style")
    assert shown.findtext(".//h1") == f"gridnap replay of {odd}" and shown.xpath("//li")[1].text == odd
