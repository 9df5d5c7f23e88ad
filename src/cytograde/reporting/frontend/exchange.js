// Export and import of corrections.csv, and the status of the stored decisions.

import { markAsExported, readReviewerName, storageStatus } from "#browser_storage";
import {
  applyChanges,
  getEffectiveDecision,
  isDisputed,
  listDistinctReviewedCells,
  loadCells,
  refreshReview,
  review,
  roundPosition,
} from "#decisions";
import { createElement, getElement, hideNotice, openDialog, showNotice } from "#dom";
import { formatCount, formatPlural } from "#format";
import { refreshListing } from "#navigation";
import { images, isBlind, run } from "#run";
import { source } from "#source";
import { subscribe } from "#state";

const COLUMNS = "image,label,group,mpp,x,y,model_grade,category,reviewer,time,comment,fingerprint";

// As in `escape_csv_formula`, an apostrophe keeps a spreadsheet from evaluating the text.
function encodeCsvField(value) {
  if (typeof value === "number") return String(value);
  const text = /^'*\s*[=+\-@\t\r]/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

function encodeCsvRow(cell) {
  const [{ image }, decision] = [cell, getEffectiveDecision(cell)];
  const [x, y] = image.pixelSize;
  return [
    ...[
      image.name,
      decision.label,
      image.case.name,
      x === y ? x : Math.sqrt(x * y),
      roundPosition(cell.x),
      roundPosition(cell.y),
    ],
    ...[
      cell.grade?.name ?? "",
      decision.category,
      decision.author || decision.reviewer || readReviewerName(),
    ],
    ...[decision.time, decision.comment, image.fingerprint],
  ]
    .map(encodeCsvField)
    .join();
}

async function exportCorrections() {
  await loadCells(images.filter((image) => image.reviewedCells.length));
  const reviewed = listDistinctReviewedCells();
  const cells = reviewed.filter((cell) => !isDisputed(cell));
  const blob = new Blob([[COLUMNS, ...cells.map(encodeCsvRow), ""].join("\n")], {
    type: "text/csv",
  });
  createElement("a", { href: URL.createObjectURL(blob), download: "corrections.csv" }).click();
  if (cells.length < reviewed.length)
    showNotice(
      "export",
      `The export omits ${formatPlural(reviewed.length - cells.length, "unsettled disagreement")}.`,
    );
  if (run.server) return;
  // A page cannot observe whether its download was saved or refused, so the reviewer confirms it.
  const confirmExport = () => {
    markAsExported();
    renderStatus();
  };
  showNotice("export", "Check that your browser saved corrections.csv.", [
    "It is saved",
    confirmExport,
  ]);
}

function openImportDialog() {
  const fileInput = createElement("input", { type: "file", accept: ".csv", required: "" });
  const nameInput = createElement("input", { type: "text", value: run.reviewer, required: "" });
  const onsubmit = async (event) => {
    event.preventDefault();
    getElement("dialog").close();
    showNotice(
      "import",
      await source.importCorrections(await fileInput.files[0].text(), nameInput.value.trim()),
    );
    await refreshReview();
    await refreshListing();
  };
  const form = createElement(
    "form",
    { onsubmit },
    createElement(
      "p",
      {},
      "Add the decisions that were exported from report.html. Enter a colleague's name to add them as a second review.",
    ),
    createElement("p", {}, createElement("label", {}, "File ", fileInput)),
    createElement("p", {}, createElement("label", {}, "Reviewer ", nameInput)),
    createElement("button", { class: "primary" }, "Import"),
  );
  openDialog("import", [], createElement("h2", {}, "Import corrections"), form);
}

const hasUnsavedWork = () =>
  run.server
    ? review.pendingWriteCount > 0
    : !storageStatus.isExported && listDistinctReviewedCells().length > 0;

function renderStatus() {
  const count = listDistinctReviewedCells().length;
  const [savedText, unsavedText] = run.server
    ? ["stored", "storing…"]
    : ["exported", "not yet exported"];
  const parts = [
    run.server && `${run.reviewer}${isBlind ? " (blind)" : ""}`,
    count && `${formatPlural(count, "decision")}, ${hasUnsavedWork() ? unsavedText : savedText}`,
    !run.server &&
      storageStatus.hasFailed &&
      "this browser will not keep them: export before closing",
  ];
  getElement("save-status").textContent = parts.filter(Boolean).join(" · ");
  getElement("save-status").className = hasUnsavedWork() ? "pending" : "";
  getElement("export").disabled = !count;
  getElement("undo").disabled = !review.undoStack.length;
}

export function showStorageNotices() {
  const { conflicts, otherLabelCount } = storageStatus;
  if (conflicts.length) {
    const text = `This browser has other labels than this report for ${formatPlural(conflicts.length, "cell")}. The report's labels are shown.`;
    const restore = () =>
      applyChanges(
        conflicts.map((decision) => ({ ...decision, reviewer: run.reviewer, isFinal: false })),
      );
    showNotice("conflicts", text, ["Use this browser's labels", restore]);
  }
  const unusedCount = review.unusedCount + otherLabelCount;
  if (unusedCount)
    showNotice(
      "unused",
      `Decisions made on other images or with other classes are kept, but not counted here: ${formatCount(unusedCount)}.`,
    );
}

export function initializeExchange() {
  getElement("export").addEventListener("click", exportCorrections);
  getElement("open-import").hidden = !run.server || isBlind;
  getElement("open-import").addEventListener("click", openImportDialog);
  addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
  subscribe(["decisions"], ({ images: changed }) => {
    if (changed.length) hideNotice("export"); // the downloaded file no longer has every decision
    renderStatus();
  });
}
