// Numbers and names as text.

export const computeSum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const formatCount = (count) => count.toLocaleString("en");

export const formatPlural = (count, noun) =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatPercent(fraction) {
  if (fraction > 0.995) return ">99%";
  return fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
}

// Three significant digits at any magnitude.
export function formatValue(value) {
  if (value === null || value === undefined || Number.isNaN(value)) return "–";
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential(2);
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

export function formatTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime())
    ? ""
    : date.toLocaleString("sv", { dateStyle: "short", timeStyle: "short" });
}

// Ignores letter case and accents, whether these are composed or decomposed.
export const normalizeSearchText = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

export const decodeBase64 = (text) =>
  Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
