// Numbers and times as people read them. Times are in the browser's zone.

export const NONE = "–";
const formats = new Map();

export function number(value, digits = 0) {
  if (value == null) return NONE;
  if (!formats.has(digits)) {
    const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
    formats.set(digits, new Intl.NumberFormat("en", options));
  }
  return formats.get(digits).format(value);
}

const amount = (value) => number(value, Math.abs(value) < 10 ? 2 : Math.abs(value) < 1000 ? 1 : 0);
const unlessNull = (write) => (value, ...more) => (value == null ? NONE : write(value, ...more));

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const watts = unlessNull((value) => (Math.abs(value) < 1000 ? `${number(value)} W` : `${amount(value / 1000)} kW`));
export const kwh = unlessNull((value) => `${amount(value)} kWh`);
export const kg = unlessNull((value) => `${amount(value)} kg`);
export const money = unlessNull((value, currency) => `${number(value, Math.abs(value) < 1000 ? 2 : 0)} ${currency}`);
export const percent = unlessNull((share) => `${number(share * 100)}%`);
export const celsius = unlessNull((value) => `${number(value)} °C`);
export const rpm = unlessNull((value) => `${number(value)} rpm`);

export const duration = unlessNull((seconds) => {
  if (seconds < 300) return `${number(Math.max(seconds, 0), seconds < 10 && !Number.isInteger(seconds) ? 1 : 0)} s`;
  if (seconds < 7200) return `${number(seconds / 60)} min`;
  return seconds < 172800 ? `${number(seconds / 3600, 1)} h` : `${number(seconds / 86400, 1)} days`;
});

function timeFormat(options) {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return unlessNull((epochS) => format.format(epochS * 1000));
}

const DAY = { day: "numeric", month: "short" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };
export const day = timeFormat(DAY);
export const month = timeFormat({ month: "short", year: "numeric" });
export const clock = timeFormat(MINUTE);
export const minute = timeFormat({ ...DAY, ...MINUTE });
export const second = timeFormat({ ...DAY, ...MINUTE, second: "2-digit" });
export const fullTime = timeFormat({ dateStyle: "medium", timeStyle: "long" });

const GAPS = { money: "unpriced", co2_kg: "no_carbon" };

/** The use and the saving that a report's "money" or "co2_kg" leaves out, in kWh. */
export const unrated = (report, unit) => ["used", "saved"].map((side) => report[`${GAPS[unit]}_${side}_kwh`]);
export const partialMark = (report, unit) => (report[`used_${unit}`] != null && unrated(report, unit).some(Boolean) ? "*" : "");

export function measuredShare(share) {
  if (!share) return "estimated";
  return share > 0.9999 ? "measured" : `${percent(Math.min(Math.max(share, 0.01), 0.99))} measured, the rest estimated`;
}

/** Runs of names become ranges, as in node[01-04]. */
export function fold(names) {
  const runs = [];
  for (const name of names) {
    const [, head, digits, tail] = /^(.*?)(\d{1,15})(\D*)$/.exec(name) ?? [];
    const run = runs.at(-1);
    const follows = digits && run?.last && run.head === head && run.tail === tail;
    if (follows && digits === String(Number(run.last) + 1).padStart(run.first.length, "0")) run.last = digits;
    else runs.push({ name, head, tail, first: digits, last: digits });
  }
  return runs.map((run) => (run.first === run.last ? run.name : `${run.head}[${run.first}-${run.last}]${run.tail}`)).join(", ");
}
