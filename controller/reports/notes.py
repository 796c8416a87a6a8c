"""A report's method and caveats, in plain sentences."""

from collections.abc import Iterator, Mapping

from controller.reports.figures import Document
from controller.reports.wording import GAPS, amount
from controller.tariffs.rates import Rates

LEAST_UNCOVERED_S = 18  # what still rounds to a hundredth of an hour


def method(report: Document, rates: Rates) -> Iterator[str]:
    by_source = dict(report["used_kwh_by_source"])
    if measured_kwh := by_source.pop("measured"):
        yield f"{amount(measured_kwh)} kWh of the use is measured."
    if estimates := _parts(by_source, "from"):
        what = "The rest" if measured_kwh else "Energy"
        yield f"{what} is estimated, as the time in each state times its watts: {estimates}."
    if savings := _parts(report["saved_kwh_by_baseline"], "against"):
        yield f"The saving rests on an estimate of the same nodes left idle: {savings}."
    if measured_saved_kwh := report["measured_saved_kwh"]:
        yield f"For {amount(measured_saved_kwh)} kWh of it, what they drew instead was measured."
    yield "Only sleeps that gridnap caused count as savings, net of their halts and boots. Each is one power cycle."
    yield "Idle energy is what the nodes would have drawn, always on, while they had no work."
    if rates.price:
        yield f"Money is the energy of each moment times the price of that moment: {rates.price.method}."
    if rates.carbon:
        yield f"CO2 is the energy of each moment times the carbon figure of that moment: {rates.carbon.method}."
    if report["pue"]:
        yield (
            f"The facility's figures are the nodes' times a PUE of {report['pue']:g}, which supposes that cooling "
            "falls in step with the load. All other figures are the nodes' alone."
        )
    yield "Boot delay is how long a job waited for sleeping nodes. Its mean and 95th percentile are over all jobs."
    zone = report["timezone"] or "the host's time zone"
    yield f"Times are in {zone}. The period includes its start but not its end."


def _parts(kwh_by_basis: Mapping[str, float], link: str) -> str:
    return ", ".join(f"{amount(kwh)} kWh {link} {basis} watts" for basis, kwh in kwh_by_basis.items() if kwh)


def caveats(report: Document, rates: Rates, *, is_unfinished: bool) -> Iterator[str]:
    if report["simulated"]:
        yield "This cluster is simulated."
    if not report["states"]:
        yield "The ledger has no record of any node in this period."
    if is_unfinished:
        yield "The period is not over yet; the figures go up to now."
    if report["uses_default_watts"]:
        yield "Some watts are mere defaults, not figures for these machines. Set `watts` for each group of nodes."
    if kwh := report["unconfirmed_saved_kwh"]:
        yield f"{amount(kwh)} kWh of the saving is unconfirmed: the nodes were silent, with no power reading."
    if (uncovered_s := report["uncovered_node_s"]) >= LEAST_UNCOVERED_S:
        share = uncovered_s / (uncovered_s + report["watched_node_s"])
        part = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        yield (
            f"{uncovered_s / 3600:,.2f} node-hours ({part}) were not watched: gridnap was not running, or did not "
            "know the nodes' state. No saving is claimed for them."
        )
    for unit, rate, figure in ("money", "price", "money"), ("co2_kg", "carbon figure", "CO2"):
        used_kwh, saved_kwh = report[f"{GAPS[unit]}_used_kwh"], report[f"{GAPS[unit]}_saved_kwh"]
        if used_kwh or saved_kwh:
            effect = "is unknown" if report[f"used_{unit}"] is None else "leaves them out. A * marks such a figure"
            yield (
                f"No {rate} covers {amount(used_kwh)} kWh of the use and {amount(saved_kwh)} kWh of the saving, "
                f"so the {figure} {effect}."
            )
    yield from rates.problems
