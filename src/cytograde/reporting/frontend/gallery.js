// The tiles of the listing, the normal reference cell, and the statement of what the listing covers.

import {
  getEffectiveDecision,
  getEffectiveGrade,
  getOwnDecision,
  isDisputed,
  isRejected,
} from "#decisions";
import { createElement, createName, getElement, setChildren } from "#dom";
import { createFigure, createSymbol, getCellStyle, getGradeStyle } from "#figures";
import { computeSum, formatCount, formatPercent, formatPlural, formatValue } from "#format";
import { SORT_KEYS } from "#listing";
import { selectCell } from "#navigation";
import { formatChoice, grades, hasNormalGrade, images, isAbnormal, isBlind, run } from "#run";
import { source } from "#source";
import { state, subscribe } from "#state";

const PAGE_SIZE = 36;
const TARGET_TILE_WIDTH = 150;
const REFERENCE_SAMPLE_SIZE = 500;
const tiles = new Map(); // by the first cell of each
const sectionViews = new Map();
let referenceKey = null;

const getMembers = (cell) => state.listing.stacks.get(cell) ?? [cell];
const getTile = (cell) => tiles.get(getMembers(cell)[0]);

function describeValue(cell) {
  const { sortKey, getValue } = state.listing;
  if (sortKey !== SORT_KEYS[0]) return `${formatValue(getValue(cell))} ${sortKey.unit ?? ""}`;
  if (!cell.grade) return "";
  if (hasNormalGrade) return `${formatPercent(cell.abnormalProbability)} abnormal`;
  return `${formatPercent(cell.getProbability(grades.indexOf(cell.grade)))} probable`;
}

function describeDecisions(members) {
  const decisions = members.map(getEffectiveDecision).filter(Boolean);
  if (members.some(isDisputed)) return "≠ disagreement";
  if (!decisions.length) return "";
  const names = new Set(decisions.map(formatChoice));
  if (decisions.length < members.length || names.size > 1)
    return `${decisions.length} of ${members.length} decided`;
  const prefix = !members[0].isDetected
    ? "+"
    : decisions[0].label === members[0].grade?.name
      ? "✓"
      : "→";
  return `${prefix} ${formatChoice(decisions[0])}`;
}

function updateTile(cell) {
  const [tile, members] = [tiles.get(cell), getMembers(cell)];
  const decisionText = describeDecisions(members);
  tile.style.setProperty("--grade", getCellStyle(cell).color);
  tile.classList.toggle("decided", members.every(getOwnDecision));
  tile.classList.toggle("rejected", members.every(isRejected));
  tile.classList.toggle("disputed", members.some(isDisputed));
  if (tile.dataset.decision === decisionText) return;
  tile.dataset.decision = decisionText;
  const summary = [cell.id && `#${cell.id}`, describeValue(cell)].map((text) =>
    createElement("span", {}, text),
  );
  const imageName = state.scope.images.length > 1 && createName(cell.image.name);
  setChildren(
    tile.lastChild,
    decisionText ? createElement("b", {}, decisionText) : summary,
    imageName,
  );
}

function createTile(cell) {
  const members = getMembers(cell);
  const badges = [
    cell.category !== cell.grade?.name && cell.category,
    cell.flags && "⚑",
    members.length > 1 && `${members.length} cells`,
  ];
  const tile = createElement(
    "button",
    {
      class: members.length > 1 ? "tile stacked" : "tile",
      title: cell.isDetected ? `${cell.image.name}, cell ${cell.id}` : cell.image.name,
      onclick: () => selectCell(cell),
    },
    createFigure(cell, { members, isLazy: true }),
    createElement(
      "span",
      { class: "badges" },
      badges.map((text) => text && createElement("span", {}, text)),
    ),
    createElement("span", { class: "caption" }),
  );
  tiles.set(cell, tile);
  updateTile(cell);
  return tile;
}

// Appends `tileCount` tiles, and more if they are needed to reach `section.cells[minimumIndex]`.
function extendSection(section, tileCount, minimumIndex = -1) {
  const view = sectionViews.get(section);
  for (
    let added = 0;
    view.cellCount < section.cells.length && (added < tileCount || view.cellCount <= minimumIndex);
    added++
  ) {
    const cell = section.cells[view.cellCount];
    view.grid.append(createTile(cell));
    view.cellCount += getMembers(cell).length;
  }
  const remainingCount = section.cells.length - view.cellCount;
  const showMore = () => extendSection(section, 2 * PAGE_SIZE);
  setChildren(
    view.footer,
    remainingCount && [
      createElement(
        "button",
        { onclick: showMore },
        `Show more (${formatCount(remainingCount)} left)`,
      ),
      createElement(
        "p",
        { class: "print-only" },
        `${formatPlural(remainingCount, "more cell")} of this section are not printed.`,
      ),
    ],
  );
}

function createSection(section) {
  const view = {
    grid: createElement("div", { class: "tiles" }),
    footer: createElement("div", { class: "more" }),
    cellCount: 0,
  };
  sectionViews.set(section, view);
  extendSection(section, PAGE_SIZE);
  const [count, total] = [
    section.cells.length,
    state.scope.counts?.[grades.indexOf(section.grade)],
  ];
  const countText =
    total === undefined || total === count
      ? formatCount(count)
      : `${formatCount(count)} of ${formatCount(total)}`;
  const symbol = section.grade && createSymbol(getGradeStyle(section.grade));
  const heading = createElement(
    "h3",
    {},
    symbol,
    section.title,
    createElement("span", { class: "muted" }, countText),
  );
  return createElement("section", {}, heading, view.grid, view.footer);
}

function countOmittedAbnormalCells() {
  const countInImage = (image) =>
    computeSum(image.counts.filter((_, index) => isAbnormal(grades[index]))) -
    image.cells.filter((cell) => isAbnormal(cell.grade)).length;
  return computeSum(state.scope.images.map(countInImage));
}

function describeCoverage() {
  const { cells, conditions, untestedCount, unsortedCount, omittedCount, sortKey } = state.listing;
  const detectedCount = cells.reduce((count, cell) => count + cell.isDetected, 0);
  const total = formatPlural(state.scope.cellCount, "cell");
  const noPictureCount = run.server ? 0 : cells.filter((cell) => !source.hasPicture(cell)).length;
  const listed = omittedCount ? `${formatCount(detectedCount)} of` : "all";
  const sentences = [
    conditions.length
      ? `${formatCount(detectedCount)} of ${total} pass the filter (${conditions.join(", ")}).`
      : `The gallery holds ${listed} ${total}.`,
    conditions.length &&
      untestedCount + omittedCount &&
      `${formatCount(untestedCount + omittedCount)} could not be tested.`,
    unsortedCount &&
      `${formatCount(unsortedCount)} could not be sorted by ${sortKey.name}, and come last.`,
    omittedCount &&
      `This file omits ${formatCount(omittedCount)}, of which ${formatCount(countOmittedAbnormalCells())} were graded abnormal.`,
    noPictureCount && `${formatCount(noPictureCount)} have no picture in this file, and come last.`,
    !run.server &&
      untestedCount + unsortedCount + omittedCount + noPictureCount &&
      "cytograde review shows every cell in full.",
  ];
  return sentences.filter(Boolean).join(" ");
}

function renderGallery() {
  tiles.clear();
  sectionViews.clear();
  const { sections, isLoading } = state.listing;
  const reason = state.scope.cellCount
    ? "No cell passes these filters."
    : "Nothing was graded here. That does not mean that it is normal.";
  const content = sections.length
    ? sections.map(createSection)
    : createElement("p", { class: "empty" }, isLoading ? "Loading…" : reason);
  setChildren(getElement("gallery"), content);
  getElement("coverage").textContent =
    isLoading || !state.scope.cellCount ? "" : describeCoverage();
}

function highlightSelection({ isFromViewer } = {}) {
  const cursorCell = state.listing.cells[state.cursor];
  for (const section of cursorCell && !getTile(cursorCell) ? state.listing.sections : []) {
    const index = section.cells.indexOf(cursorCell);
    if (index >= 0) extendSection(section, PAGE_SIZE, index);
  }
  for (const tile of tiles.values()) {
    tile.ariaCurrent = tile === getTile(state.cell) ? "true" : null;
    tile.classList.toggle("cursor", tile === getTile(cursorCell));
  }
  if (!isFromViewer) getTile(state.cell)?.scrollIntoView({ block: "nearest" });
}

// A clearly normal cell without flags, but not the most extreme one, which is often a bare nucleus.
function findReferenceCell(image) {
  if (!image.cells) return undefined;
  if (!image.referenceCandidates) {
    const normalCells = image.cells.filter(
      (cell) => cell.grade?.isNormal && source.hasPicture(cell),
    );
    const step = Math.ceil(normalCells.length / REFERENCE_SAMPLE_SIZE);
    const sample = normalCells
      .filter((_, index) => index % step === 0)
      .sort((a, b) => a.risk - b.risk);
    const start = Math.floor(sample.length / 5);
    const getPenalty = (cell) => Boolean(cell.flags) + 2 * !source.getThumbnail(cell);
    image.referenceCandidates = [...sample.slice(start), ...sample.slice(0, start)].sort(
      (a, b) => getPenalty(a) - getPenalty(b),
    );
  }
  return image.referenceCandidates.find(
    (cell) => getEffectiveGrade(cell)?.isNormal && !isDisputed(cell),
  );
}

function renderReference() {
  const panel = getElement("reference");
  const image = state.cell?.image ?? state.scope.images[0];
  const cell = findReferenceCell(
    [image, ...image.case.images, ...images].find(findReferenceCell) ?? image,
  );
  image.referenceCell = cell;
  const isSameCase = cell?.image.case === image.case;
  const key = [cell?.image.index, cell?.id, isSameCase].join();
  panel.hidden = isBlind || !state.listing.cells.length;
  if (key === referenceKey) return;
  referenceKey = key;
  panel.title = cell ? `${cell.image.name}, cell ${cell.id}` : "";
  panel.className = isSameCase ? "" : "other-case";
  panel.style.setProperty("--grade", getGradeStyle(cell?.grade).color);
  const origin = isSameCase ? "From the same sample." : "From another sample: this one has none.";
  setChildren(
    panel,
    createElement("h3", {}, "Normal"),
    cell && createFigure(cell, { hasScaleBar: true }),
    createElement(
      "p",
      { class: "small" },
      cell ? origin : "There is no normal cell to show.",
      ` Every picture is ${run.thumbnailSizeUm} µm wide.`,
    ),
  );
}

// Recreates the pictures, and keeps the number of tiles and the scroll position.
function redrawFigures() {
  for (const [cell, tile] of tiles)
    tile.firstChild.replaceWith(createFigure(cell, { members: getMembers(cell), isLazy: true }));
  referenceKey = null;
  renderReference();
}

export function initializeGallery() {
  subscribe(["listing"], renderGallery);
  subscribe(["selection"], highlightSelection);
  subscribe(["selection", "decisions"], () => state.scope && renderReference());
  subscribe(
    ["decisions"],
    ({ images: changed }) => changed.length && [...tiles.keys()].forEach(updateTile),
  );
  subscribe(["display", "relink"], redrawFigures);
  // The tiles fill each row, and the reference cell has the same size, so that sizes compare.
  new ResizeObserver(([{ contentRect }]) => {
    const columnCount = Math.max(Math.round(contentRect.width / TARGET_TILE_WIDTH), 2);
    getElement("cells").style.setProperty(
      "--fitted-width",
      `${Math.floor((contentRect.width - 20) / columnCount) - 8}px`,
    );
  }).observe(getElement("filters"));
}
