// The one-page report of a case. While it is open, it is all that prints.

import { readReviewerName, writeReviewerName } from "#browser_storage";
import { measureDistanceUm } from "#cells";
import {
  countAfterReview,
  getAdequacy,
  getEffectiveDecision,
  getEffectiveGrade,
  isDisputed,
  isRejected,
  listReviewedCells,
  loadCells,
  review,
} from "#decisions";
import { createElement, createName, createTable, getElement, openDialog } from "#dom";
import { createFigure, createSymbol, getCellStyle, getGradeStyle } from "#figures";
import { formatCount, formatPercent, formatPlural, formatTime, formatValue } from "#format";
import { categoryChoices, formatChoice, grades, gradesBySeverity, run } from "#run";
import { source } from "#source";
import { state } from "#state";

const MAX_CELLS = 12;
const MAX_MAPS = 4;
const MAX_IMAGE_NOTES = 3;
const MAX_COMMENT_LENGTH = 700;
const INTERPRETATIONS = [
  "",
  ...grades.map((grade) => grade.name),
  ...categoryChoices.map(formatChoice),
  "Unsatisfactory",
];

const getLetter = (index) => String.fromCharCode(65 + index);
const listFingerprints = (scope) =>
  [...new Set(scope.images.map((image) => image.fingerprint).filter(Boolean))].sort();

// A note applies to the same images under any name, or to the same case after images were added or removed.
function findNote(scope) {
  const fingerprints = listFingerprints(scope);
  const own = review.notes.filter((note) => note.reviewer === run.reviewer);
  const sharesImage = (note) =>
    note.fingerprints.split(" ").some((fingerprint) => fingerprints.includes(fingerprint));
  return (
    own.findLast((note) => note.fingerprints === getNoteKey(scope)) ??
    own.findLast((note) => note.caseName === scope.name && sharesImage(note))
  );
}

const getNoteKey = (scope) => listFingerprints(scope).join(" ") || scope.name;

// The confirmed abnormal cells, then the most suspicious candidates that nobody has decided.
function selectReportCells(scope) {
  const isReportable = (cell) => getEffectiveGrade(cell)?.isNormal === false;
  const compareSeverity = (a, b) =>
    getEffectiveGrade(b).severity - getEffectiveGrade(a).severity || (b.risk ?? 1) - (a.risk ?? 1);
  const confirmed = listReviewedCells(scope).filter(isReportable).sort(compareSeverity);
  const candidates = scope.images
    .flatMap((image) =>
      image.cells.filter((cell) => isReportable(cell) && !getEffectiveDecision(cell)),
    )
    .sort(compareSeverity);
  const shown = confirmed.slice(0, MAX_CELLS);
  for (const cell of candidates) {
    if (shown.length === MAX_CELLS) break;
    const isPictured = shown.some(
      (other) =>
        other.image === cell.image &&
        measureDistanceUm(cell.image, cell, other) < run.thumbnailSizeUm / 3,
    );
    if (!isPictured && source.hasPicture(cell)) shown.push(cell);
  }
  return { confirmed, candidates, shown };
}

function createCellFigure(cell, index, scope) {
  const decision = getEffectiveDecision(cell);
  return createElement(
    "figure",
    { class: decision ? "confirmed" : "candidate", style: `--grade:${getCellStyle(cell).color}` },
    createFigure(cell, { hasScaleBar: index === 0 }),
    createElement(
      "figcaption",
      {},
      createElement(
        "b",
        {},
        `${getLetter(index)} `,
        createSymbol(getCellStyle(cell)),
        decision ? formatChoice(decision) : cell.grade.name,
      ),
      createElement(
        "span",
        {},
        isDisputed(cell) ? "disputed" : decision ? "confirmed" : "not reviewed",
        cell.id ? `, cell ${cell.id}` : ", marked",
      ),
      createElement("span", {}, `x ${Math.round(cell.x)}, y ${Math.round(cell.y)}`),
      scope.images.length > 1 && createName(cell.image.name),
    ),
  );
}

function createMap(image, shown) {
  const [[x, y], [width, height], mask] = [image.origin, image.size, image.unreadableMask];
  const radius = Math.max(width, height) / 50;
  // Cells that are close on the map share one label.
  const cells = shown.filter((cell) => cell.image === image);
  const findAnchor = (cell) =>
    cells.find((other) => Math.hypot(other.x - cell.x, other.y - cell.y) < 3 * radius);
  const labels = [...Map.groupBy(cells, findAnchor)].map(([anchor, members]) => {
    const attributes = {
      x: anchor.x + 1.3 * radius,
      y: anchor.y,
      "font-size": 2.4 * radius,
      "stroke-width": radius / 2,
    };
    return createElement(
      "text",
      attributes,
      members.map((cell) => getLetter(shown.indexOf(cell))).join(""),
    );
  });
  const markers = [
    cells.map((cell) =>
      createElement("circle", {
        cx: cell.x,
        cy: cell.y,
        r: radius,
        stroke: getCellStyle(cell).color,
      }),
    ),
    labels,
  ];
  const createLayer = (href, size, className) =>
    createElement("image", {
      href,
      x,
      y,
      width: size[0],
      height: size[1],
      class: className,
      preserveAspectRatio: "none",
    });
  const map = createElement(
    "svg",
    { viewBox: [x, y, width, height].join(" "), role: "img", "aria-label": `Map of ${image.name}` },
    createLayer(source.getOverviewUrl(image), image.size),
    mask && createLayer(`data:image/png;base64,${mask.png}`, mask.size, "mask"),
    markers,
  );
  return createElement("figure", {}, map, createElement("figcaption", {}, createName(image.name)));
}

function createCountTable(scope) {
  const [reviewed, after] = [listReviewedCells(scope), countAfterReview(scope)];
  const rows = gradesBySeverity.map((grade) => {
    const index = grades.indexOf(grade);
    const decidedCount = reviewed.filter((cell) => getEffectiveGrade(cell) === grade).length;
    const modelCounts = scope.counts
      ? [scope.counts[index], after[index]].map(formatCount)
      : ["–", "–"];
    return [
      [createSymbol(getGradeStyle(grade)), grade.name],
      ...modelCounts,
      formatCount(decidedCount),
    ];
  });
  const rejectedText = formatCount(reviewed.filter(isRejected).length);
  return createTable(
    ["Cells", "Before review", "After review", "Of these, reviewed"],
    [...rows, [run.nonCellLabel, "–", rejectedText, rejectedText]],
  );
}

// The input is for the screen. Its value is mirrored as text, which wraps in print.
function createField(input, value, onChange) {
  const printed = createElement("span", { class: "print-only" }, value);
  input.value = value;
  input.addEventListener("input", () => {
    printed.textContent = input.value;
    onChange();
  });
  return [input, printed];
}

function createNoteFields(scope) {
  const note = findNote(scope);
  const names = new Set([...INTERPRETATIONS, note?.interpretation ?? ""]);
  const select = createElement(
    "select",
    { "aria-label": "Interpretation" },
    [...names].map((name) => createElement("option", {}, name)),
  );
  const textarea = createElement("textarea", {
    "aria-label": "Comment on the case",
    maxlength: MAX_COMMENT_LENGTH,
    rows: 3,
  });
  let writeQueue = Promise.resolve();
  const saveNote = () => {
    const updated = {
      fingerprints: getNoteKey(scope),
      caseName: scope.name,
      reviewer: run.reviewer,
      interpretation: select.value,
      comment: textarea.value,
    };
    review.notes = [
      ...review.notes.filter(
        (other) => other.fingerprints !== updated.fingerprints || other.reviewer !== run.reviewer,
      ),
      updated,
    ];
    writeQueue = writeQueue
      .then(() => source.writeNote(updated))
      .then(
        () => (getElement("note-error").textContent = ""),
        (error) => (getElement("note-error").textContent = `This was not stored. ${error.message}`),
      );
  };
  return [
    ["Interpretation", createField(select, note?.interpretation ?? "", saveNote)],
    ["Comment", createField(textarea, note?.comment ?? "", saveNote)],
  ];
}

function describeReviewers(scope) {
  const others = new Set(
    listReviewedCells(scope)
      .map(getEffectiveDecision)
      .map((decision) => decision.author || decision.reviewer),
  );
  const input = createElement("input", { type: "text", "aria-label": "Reviewer", maxlength: 80 });
  const otherNames = [...others].filter((name) => name && name !== run.reviewer);
  return [
    run.server
      ? run.reviewer
      : createField(input, readReviewerName(), () => writeReviewerName(input.value)),
    otherNames.length && ` (with decisions by ${otherNames.join(", ")})`,
  ];
}

function describeLimitations(scope) {
  const notes = scope.images
    .filter((image) => image.status !== "ok" || image.unreadableFraction)
    .map(
      (image) =>
        `${image.name}: ${image.status === "ok" ? `${formatPercent(image.unreadableFraction)} unreadable` : `${image.status}, ${image.message.slice(0, 120)}`}`,
    );
  const disputedCount = scope.images
    .flatMap((image) => image.reviewedCells)
    .filter(isDisputed).length;
  const more =
    notes.length > MAX_IMAGE_NOTES &&
    `and ${formatPlural(notes.length - MAX_IMAGE_NOTES, "more image")}`;
  return [
    disputedCount && formatPlural(disputedCount, "unsettled disagreement"),
    ...notes.slice(0, MAX_IMAGE_NOTES),
    more,
  ]
    .filter(Boolean)
    .join("; ");
}

const createDefinitionList = (items) =>
  createElement(
    "dl",
    {},
    items
      .filter(Boolean)
      .map(([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]),
  );

async function openCaseReport() {
  const scope = (state.cell?.image ?? state.scope.images[0]).case;
  await loadCells(scope.images);
  const { confirmed, candidates, shown } = selectReportCells(scope);
  const mapImages = [...new Set([...shown.map((cell) => cell.image), ...scope.images])].filter(
    source.getOverviewUrl,
  );
  const limitations = describeLimitations(scope);
  const cellSummary = `${formatCount(confirmed.length)} confirmed${scope.counts ? `, ${formatCount(candidates.length)} not reviewed` : ""}; ${shown.length} shown`;
  const facts = [
    ["Date", formatTime(Date.now())],
    ["Reviewer", describeReviewers(scope)],
    ["Model", run.model],
    [
      "Material",
      `${formatPlural(scope.images.length, "image")}, ${formatPlural(scope.cellCount, "cell")}${scope.score === null ? "" : `, ranking score ${formatValue(scope.score)}`}`,
    ],
    ["Adequacy", getAdequacy(scope) || "not assessed"],
  ];
  const report = createElement(
    "article",
    { id: "case-report" },
    createElement("h2", {}, "Case report: ", createElement("bdi", {}, scope.name)),
    createElement(
      "div",
      { class: "summary" },
      createDefinitionList(facts),
      createCountTable(scope),
    ),
    createDefinitionList([limitations && ["Limitations", limitations], ...createNoteFields(scope)]),
    createElement("p", { id: "note-error", class: "warning", role: "alert" }),
    createElement(
      "h3",
      {},
      "Abnormal cells",
      createElement("span", { class: "muted" }, cellSummary),
    ),
    createElement(
      "div",
      { class: "report-cells" },
      shown.map((cell, index) => createCellFigure(cell, index, scope)),
    ),
    createElement(
      "h3",
      {},
      "Map",
      mapImages.length > MAX_MAPS &&
        createElement("span", { class: "muted" }, `${MAX_MAPS} of ${mapImages.length} images`),
    ),
    createElement(
      "div",
      { class: "report-maps" },
      mapImages.slice(0, MAX_MAPS).map((image) => createMap(image, shown)),
    ),
    createElement(
      "footer",
      {},
      "For research use only. This report is not a diagnosis. Positions are in pixels at full resolution.",
    ),
  );
  openDialog(
    "report",
    createElement("button", { class: "primary", onclick: () => print() }, "Print"),
    report,
  );
}

export function initializeCaseReport() {
  getElement("open-report").addEventListener("click", openCaseReport);
}
