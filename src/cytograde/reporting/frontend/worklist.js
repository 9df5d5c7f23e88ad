// The cases in order of priority, and the heading of the open scope.

import { countAfterReview, getAdequacy, listReviewedCells } from "#decisions";
import { createElement, createName, getElement, setChildren } from "#dom";
import { createCounts } from "#figures";
import {
  computeSum,
  formatCount,
  formatPercent,
  formatPlural,
  formatValue,
  normalizeSearchText,
} from "#format";
import { openScope } from "#navigation";
import { cases, compareByPriority, createScope, images, isGrouped, run } from "#run";
import { state, subscribe } from "#state";

const MAX_EXPANDED_PROBLEMS = 6;
const MAX_RUN_SCOPE_CELLS = 600_000; // with more, cells are loaded one case at a time
const SCORE_HELP =
  "For ranking only, from 0 to 1. It rests on the most suspicious cells, and is not a probability.";
const ADEQUACY_HELP =
  "Bethesda requires 5,000 squamous cells if liquid-based, and 8,000 if conventional";

const listedCases = cases.filter((scope) => isGrouped || scope.cellCount);
const problemImages = images.filter((image) => image.status !== "ok");
const entries = []; // each is { scope, element, parent }, where `parent` is the case of a nested image

const isRunScopeAvailable =
  listedCases.length > 1 &&
  computeSum(images.map((image) => image.recordCount)) <= MAX_RUN_SCOPE_CELLS;
export const runScope = isRunScopeAvailable
  ? createScope(
      `All ${formatPlural(listedCases.length, isGrouped ? "case" : "image")}`,
      listedCases.flatMap((scope) => scope.images),
    )
  : null;

export const getInitialScope = () => (!isGrouped && runScope) || listedCases[0] || images[0].scope;

const createChip = (text, isWarning, title) =>
  createElement("span", { class: isWarning ? "chip warning" : "chip", title }, text);

function createChips(scope) {
  const adequacy = getAdequacy(scope);
  const problemCount = scope.images.filter((image) => image.status !== "ok").length;
  const fraction = Math.max(...scope.images.map((image) => image.unreadableFraction));
  const isSingle = scope.images.length === 1;
  return [
    problemCount &&
      createChip(
        isSingle
          ? scope.images[0].status
          : `${formatPlural(problemCount, "image")} not graded in full`,
        true,
      ),
    fraction &&
      createChip(`${isSingle ? "" : "up to "}${formatPercent(fraction)} unreadable`, true),
    scope.needsReview && createChip("review whatever the score", true),
    adequacy &&
      createChip(
        adequacy,
        adequacy !== "adequate" && adequacy !== run.confirmedAdequacy,
        ADEQUACY_HELP,
      ),
  ];
}

const createScore = (scope) =>
  scope.score !== null &&
  createElement(
    "span",
    { class: "muted score", title: SCORE_HELP },
    `score ${scope.score < 0.001 ? formatValue(scope.score) : scope.score.toFixed(3)}`,
  );

function updateEntry({ scope, element }) {
  const reviewedCount = listReviewedCells(scope).length;
  const [image] = scope.images;
  setChildren(
    element,
    createElement("span", { class: "title" }, scope.name),
    scope.cellCount &&
      (scope.counts
        ? createCounts(scope.counts)
        : createElement("span", {}, formatPlural(scope.cellCount, "cell"))),
    createScore(scope),
    scope !== runScope && createChips(scope),
    scope === image.scope &&
      image.status !== "ok" &&
      createElement("span", { class: "message warning" }, image.message),
    reviewedCount &&
      createElement("span", { class: "muted" }, `✓ ${formatCount(reviewedCount)} reviewed`),
  );
}

function createEntry(scope, parent) {
  const onclick = () => {
    getElement("toggle-worklist").ariaExpanded = "false";
    openScope(scope);
  };
  const entry = {
    scope,
    parent,
    element: createElement("button", { class: parent ? "entry nested" : "entry", onclick }),
  };
  entries.push(entry);
  updateEntry(entry);
  return entry.element;
}

function createCaseEntries(scope) {
  const imageScopes = scope.members?.map((image) => image.scope) ?? [];
  return [
    createEntry(scope),
    imageScopes.sort(compareByPriority).map((imageScope) => createEntry(imageScope, scope)),
  ];
}

// A case's images are listed while the case is open, or if they match the search.
function updateVisibility() {
  const query = normalizeSearchText(getElement("search").value);
  const openCase = state.scope === runScope ? null : state.scope?.images[0].case;
  for (const { scope, parent, element } of entries) {
    element.hidden = query
      ? scope === runScope || !normalizeSearchText(scope.name).includes(query)
      : Boolean(parent) && parent !== openCase;
    element.ariaCurrent = scope === state.scope ? "true" : null;
  }
  const problems = getElement("problems");
  if (problems)
    Object.assign(problems, {
      open: problems.open || Boolean(query),
      hidden: !problems.querySelector(".entry:not([hidden])"),
    });
  getElement("no-match").hidden = entries.some(({ element }) => !element.hidden);
  getElement("no-match").textContent = `No name contains “${getElement("search").value.trim()}”.`;
}

function renderHeading() {
  const { scope } = state;
  if (!scope) return;
  const image = scope.images.length === 1 ? scope.images[0] : null;
  const nonEpithelialCount = computeSum(
    scope.images.map((member) => member.nonEpithelialCount ?? 0),
  );
  const facts = [
    scope !== runScope && !image && formatPlural(scope.images.length, "image"),
    image?.pixelSize && `${formatValue(image.pixelSize[0])} µm/px`,
    nonEpithelialCount && formatPlural(nonEpithelialCount, "non-epithelial object"),
  ];
  const createCountRow = (title, counts) =>
    createElement(
      "p",
      {},
      createElement("span", { class: "muted row-title" }, title),
      createCounts(counts, true),
    );
  const isReviewed = !state.listing.isLoading && listReviewedCells(scope).length > 0;
  setChildren(
    getElement("heading"),
    createElement(
      "div",
      {},
      createElement("h2", {}, createName(scope.name)),
      createScore(scope),
      createChips(scope),
      createElement("span", { class: "muted" }, facts.filter(Boolean).join(" · ")),
    ),
    scope.cellCount && scope.counts && createCountRow("Model", scope.counts),
    // The row is always present, so that the first decision does not shift the gallery.
    scope.cellCount &&
      (isReviewed
        ? createCountRow("After review", countAfterReview(scope))
        : createElement("p", { class: "muted" }, "Not reviewed yet")),
    scope.members && scope.message && createElement("p", { class: "warning" }, scope.message),
    image?.message &&
      createElement(
        "p",
        { class: image.status === "ok" && !image.needsReview ? "muted" : "warning" },
        image.message,
      ),
  );
}

export function stepCase(step) {
  const next =
    listedCases[
      (state.scope === runScope ? -1 : listedCases.indexOf(state.scope.images[0].case)) + step
    ];
  if (!next) return;
  openScope(next);
  entries.findLast(({ scope }) => scope === next).element.scrollIntoView({ block: "nearest" });
}

export function initializeWorklist() {
  const isExpanded = problemImages.length <= MAX_EXPANDED_PROBLEMS || !listedCases.length;
  const problems = createElement(
    "details",
    { id: "problems", open: isExpanded ? "" : undefined },
    createElement(
      "summary",
      {},
      `${formatPlural(problemImages.length, "image")} not graded in full`,
    ),
    problemImages.map((image) => createEntry(image.scope)),
  );
  setChildren(
    getElement("worklist"),
    problemImages.length && problems,
    runScope && createEntry(runScope),
    listedCases.map(createCaseEntries),
  );
  getElement("search").addEventListener("input", updateVisibility);
  getElement("toggle-worklist").addEventListener(
    "click",
    ({ target }) => (target.ariaExpanded = String(target.ariaExpanded !== "true")),
  );
  subscribe(["scope"], updateVisibility);
  subscribe(["listing", "decisions"], renderHeading);
  subscribe(["decisions"], ({ images: changedImages }) => {
    const changed = new Set(changedImages);
    entries
      .filter(({ scope }) => scope.images.some((image) => changed.has(image)))
      .forEach(updateEntry);
  });
}
