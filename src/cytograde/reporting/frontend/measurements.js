// The selected cell's measurements beside the range of normal cells, and its chromatin.

import { createElement, createTable, setChildren } from "#dom";
import { decodeBase64, formatValue } from "#format";
import { features } from "#run";
import { source } from "#source";

const MAX_FINDINGS = 4;
const CURVE_LEVELS_PER_UNIT = 40;
const expandedTitles = new Set();

// A <details> element that stays expanded from cell to cell, and creates its content on demand.
function createExpander(title, createContent) {
  const content = createElement("div");
  const ontoggle = async ({ target }) => {
    expandedTitles[target.open ? "add" : "delete"](title);
    if (target.open && !content.hasChildNodes()) setChildren(content, await createContent());
  };
  const attributes = { ontoggle, open: expandedTitles.has(title) ? "" : undefined };
  return createElement("details", attributes, createElement("summary", {}, title), content);
}

// The measurements outside the normal range, the most extreme first on a logarithmic scale.
function findUnusualMeasurements(values, percentiles) {
  const findings = features.flatMap((feature, index) => {
    const [[low, median, high], value] = [percentiles[index], values[index]];
    if (!feature.template || !(low > 0 && value > 0) || (low <= value && value <= high)) return [];
    const halfWidth = Math.max(Math.abs(Math.log((value > high ? high : low) / median)), 0.05);
    return {
      feature,
      value,
      low,
      median,
      high,
      distance: Math.abs(Math.log(value / median)) / halfWidth,
    };
  });
  return findings.sort((a, b) => b.distance - a.distance).slice(0, MAX_FINDINGS);
}

function createFinding({ feature, value, low, median, high }) {
  const [start, end] = [Math.log(Math.min(value, low)), Math.log(Math.max(value, high))];
  const getPercent = (number) => 6 + (88 * (Math.log(number) - start)) / (end - start);
  const range = createElement("i", {
    style: `left:${getPercent(low)}%;right:${100 - getPercent(high)}%`,
  });
  return createElement(
    "div",
    { class: "finding", title: `${feature.name}: ${feature.description}` },
    createElement("p", {}, feature.template.replace("{}", Number((value / median).toPrecision(2)))),
    createElement(
      "span",
      { class: "track" },
      range,
      createElement("b", { style: `left:${getPercent(value)}%` }),
    ),
    createElement(
      "p",
      { class: "small" },
      `${formatValue(value)} ${feature.unit} · normal ${formatValue(low)} to ${formatValue(high)}`,
    ),
  );
}

const decodeCurve = (chromatin) =>
  [...decodeBase64(chromatin?.curve ?? "")].map((level) => level / CURVE_LEVELS_PER_UNIT);

function createCurvePlot(curve, normalCurve) {
  const maximum = Math.ceil(Math.max(2, ...curve, ...normalCurve));
  const [getX, getY] = [(gray) => 16 + gray * 0.72, (ratio) => 88 - (82 * ratio) / maximum];
  const formatPath = (ratios) =>
    ratios
      .map((ratio, gray) =>
        ratio ? `${ratios[gray - 1] ? "L" : "M"}${getX(gray)} ${getY(ratio)}` : "",
      )
      .join("");
  const createPath = (d, stroke, attributes) =>
    createElement("path", { d, stroke, fill: "none", ...attributes });
  const createLabel = (x, y, text) =>
    createElement("text", { x, y, "text-anchor": "middle", fill: "#5a6573" }, String(text));
  return createElement(
    "svg",
    { viewBox: "0 0 212 104", role: "img", "aria-label": "Threshold curve" },
    createPath(`M${getX(0)} ${getY(maximum)}V${getY(0)}H${getX(255)}`, "#9aa5b1"),
    createPath(`M${getX(0)} ${getY(1)}H${getX(255)}`, "#9aa5b1", { "stroke-dasharray": "2 2" }),
    createPath(formatPath(normalCurve), "#a9b8ca"),
    createPath(formatPath(curve), "#1b2430", { "stroke-width": 1.4 }),
    [1, maximum].map((ratio) => createLabel(8, getY(ratio) + 3, ratio)),
    [
      createLabel(getX(0), 100, 0),
      createLabel(getX(128), 100, "grey threshold"),
      createLabel(getX(255), 100, 255),
    ],
  );
}

async function createChromatinView(cell) {
  const normalCell = cell.image.referenceCell !== cell && cell.image.referenceCell;
  const [chromatin, normalChromatin] = await Promise.all([
    source.loadChromatin(cell),
    normalCell ? source.loadChromatin(normalCell) : null,
  ]);
  if (!chromatin)
    return createElement("p", { class: "muted" }, "This file has no chromatin image of this cell.");
  return createElement(
    "div",
    { class: "chromatin" },
    createElement("img", {
      src: `data:image/png;base64,${chromatin.chromatin}`,
      alt: "Chromatin image",
    }),
    createCurvePlot(decodeCurve(chromatin), decodeCurve(normalChromatin)),
    createElement("p", { class: "small" }, "Denser stain is brighter."),
    createElement(
      "p",
      { class: "small" },
      "The complexity (Lr) of the dark pattern at each threshold.",
      normalChromatin && " The pale line is the normal cell's.",
    ),
  );
}

function createMeasurementTable(values, percentiles) {
  const rows = features.map((feature, index) => {
    const [low, , high] = percentiles[index];
    const name = createElement("span", { title: feature.description }, feature.name);
    return [
      name,
      `${formatValue(values[index])} ${feature.unit}`,
      low !== null && `${formatValue(low)} to ${formatValue(high)}`,
    ];
  });
  return createTable(["Measurement", "This cell", "Normal"], rows);
}

function createContent(cell, measurements) {
  if (!measurements)
    return createElement(
      "p",
      { class: "muted" },
      "This file omits this cell's measurements. They are in cells.csv and in cytograde review.",
    );
  const { values, ranges } = measurements;
  const findings = findUnusualMeasurements(values, ranges.percentiles).map(createFinding);
  return [
    createElement("h3", {}, "Most unusual measurements"),
    findings.length
      ? createElement("div", { class: "findings" }, findings)
      : createElement("p", {}, "Size, shape and stain are within the normal range."),
    createElement(
      "p",
      { class: "small" },
      `Normal is the middle 90% of ${ranges.source}. These describe the cell. They are not the reasons for the model's grade.`,
    ),
    createExpander("Chromatin, after Komagata", () => createChromatinView(cell)),
    createExpander(`All ${features.length} measurements`, () =>
      createMeasurementTable(values, ranges.percentiles),
    ),
  ];
}

export function createMeasurementSection(cell) {
  const section = createElement("section", { id: "measurements" });
  source
    .loadMeasurements(cell)
    .then((measurements) => setChildren(section, createContent(cell, measurements)));
  return section;
}
