// Numbers, amounts and times, for people.

const BINARY_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

const [WHOLE, SHORT] = [{ maximumFractionDigits: 0 }, { maximumSignificantDigits: 3 }].map(
  (options) => new Intl.NumberFormat("en", options),
);

/** Three significant digits, or all the whole ones. @param {number} value */
export const number = (value) => (Math.abs(value) >= 100 ? WHOLE : SHORT).format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Only none is 0%, and only all is 100%. @param {number} share */
export function percent(share) {
  const rounded = Math.round(share * 100);
  if (share > 0 && rounded === 0) return "<1%";
  return `${share < 1 ? Math.min(rounded, 99) : rounded}%`;
}

/** @param {number} value in base units @param {Resource} resource */
export function amount(value, { kind }) {
  if (kind === "count") return number(value);
  if (kind !== "bytes") return number(value / 1000);
  const power = value < 1024 ? 0 : Math.floor(Math.log2(value) / 10);
  return number(value / 1024 ** power) + BINARY_UNITS[power];
}

/** `cpu 2, memory 4Gi`. @param {Units} units @param {Context} context */
export function amounts(units, context) {
  const present = context.resources.filter(({ name }) => units[name] > 0);
  return present.map((resource) => `${resource.name}\u00a0${amount(units[resource.name], resource)}`).join(", ");
}

/** In its two largest units: `1h 30m`. @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const first = TIME_UNITS.findIndex(([, size]) => whole >= size);
  if (first < 0) return "0s";
  const [[large, size], [small, part] = ["", 1]] = TIME_UNITS.slice(first);
  const rest = Math.floor((whole % size) / part);
  return `${Math.floor(whole / size)}${large}${rest > 0 ? ` ${rest}${small}` : ""}`;
}

/** @param {number} at seconds since the Unix epoch */
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/** In the browser's time zone, to the minute. @param {number} at seconds since the Unix epoch */
export const dateAndTime = (at) =>
  new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** The server's phrases start in lower case, and have no full stop. @param {string} phrase */
export const sentence = (phrase) =>
  `${phrase.charAt(0).toUpperCase()}${phrase.slice(1)}${/[.?]$/.test(phrase) ? "" : "."}`;

/** A command as a shell would take it. @param {string[]} words */
export function commandLine(words) {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
