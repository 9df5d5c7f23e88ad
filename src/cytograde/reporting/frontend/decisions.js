// The reviewers' decisions, attached to cells by position so that they outlast a rerun.

import { Cell, getSpatialIndex, matchPoints, SpatialIndex } from "#cells";
import { hideNotice, showNotice } from "#dom";
import { findGrade, grades, images, isAbnormal, REJECTION, run } from "#run";
import { source } from "#source";
import { publish } from "#state";

const imagesByFingerprint = Map.groupBy(
  images.filter((image) => image.pixelSize),
  (image) => image.fingerprint,
);
let decisionsByFingerprint = new Map();
let writeQueue = Promise.resolve();
let writeCount = 0;

export const review = { notes: [], undoStack: [], pendingWriteCount: 0, unusedCount: 0 };

const getAuthorKey = (decision) =>
  JSON.stringify([decision.reviewer, decision.isFinal, decision.labelSet]);
const isUsable = (decision) => decision.labelSet === run.labelSet;
const getUsableDecisions = (cell) => cell.decisions?.filter(isUsable) ?? [];
const isOwn = (decision) =>
  isUsable(decision) && !decision.isFinal && decision.reviewer === run.reviewer;

export const getOwnDecision = (cell) => cell.decisions?.find(isOwn);
export const getSettlement = (cell) =>
  getUsableDecisions(cell).findLast((decision) => decision.isFinal);
export const getOtherDecisions = (cell) =>
  cell.decisions?.filter((item) => !isOwn(item) && !item.isFinal) ?? [];

// A blind reviewer receives the others' decisions without labels.
function collectValues(cell, key) {
  return new Set(
    getUsableDecisions(cell)
      .map((decision) => decision[key])
      .filter(Boolean),
  );
}

export function isDisputed(cell) {
  if (!cell.decisions || getSettlement(cell)) return false;
  return collectValues(cell, "label").size > 1 || collectValues(cell, "category").size > 1;
}

// The decision that counts: the settlement, the reviewer's own, or the others' if they agree.
export function getEffectiveDecision(cell) {
  if (!cell.decisions) return undefined;
  const agreed =
    collectValues(cell, "label").size === 1
      ? getUsableDecisions(cell).find((item) => item.label)
      : undefined;
  return getSettlement(cell) ?? getOwnDecision(cell) ?? agreed;
}

export function getEffectiveGrade(cell) {
  const decision = getEffectiveDecision(cell);
  return decision ? findGrade(decision.label) : cell.grade;
}

export const isRejected = (cell) => getEffectiveDecision(cell)?.label === REJECTION.label;

export function attachDecisions(image) {
  if (!image.pixelSize) return;
  for (const cell of image.reviewedCells) cell.decisions = null;
  const reviewed = new Set();
  // Extra cells are reused, so that the selection and the gallery's tiles keep referring to them.
  const extraIndex = new SpatialIndex(image, image.extraCells);
  for (const decisions of Map.groupBy(
    decisionsByFingerprint.get(image.fingerprint) ?? [],
    getAuthorKey,
  ).values()) {
    const detections = matchPoints(image, decisions, getSpatialIndex(image));
    const extras = matchPoints(
      image,
      decisions.filter((decision) => !detections.has(decision)),
      extraIndex,
    );
    for (const decision of decisions) {
      let cell = detections.get(decision) ?? extras.get(decision);
      if (!cell && !isUsable(decision)) continue;
      if (!cell) extraIndex.add((cell = createExtraCell(image, decision)));
      (cell.decisions ??= []).push(decision);
      reviewed.add(cell);
    }
  }
  image.reviewedCells = [...reviewed];
}

export function createExtraCell(image, { x, y }) {
  image.extraCells.push(new Cell(image, x, y));
  return image.extraCells.at(-1);
}

export async function loadCells(scopeImages) {
  const missing = scopeImages.filter((image) => !image.cells);
  if (missing.length) await source.loadCells(missing);
  missing.forEach(attachDecisions);
}

export function setReview({ decisions, notes }) {
  decisionsByFingerprint = Map.groupBy(decisions, (decision) => decision.fingerprint);
  review.notes = notes;
  review.unusedCount = decisions.filter(
    (item) => !isUsable(item) || !imagesByFingerprint.has(item.fingerprint),
  ).length;
  images.forEach(attachDecisions);
  publish("decisions", { images });
}

// Picks up the changes of other tabs and reviewers.
export async function refreshReview() {
  const startCount = writeCount;
  await writeQueue;
  const stored = await source.readReview();
  if (writeCount === startCount) setReview(stored);
}

// A change replaces the same author's decision at the same position. An empty label deletes it.
// Returns the changes that revert `changes`.
function applyLocally(changes) {
  const inverse = changes.map((change) => {
    const decisions = decisionsByFingerprint.get(change.fingerprint) ?? [];
    const isSame = (other) =>
      other.x === change.x && other.y === change.y && getAuthorKey(other) === getAuthorKey(change);
    const previous = decisions.find(isSame);
    const others = decisions.filter((decision) => decision !== previous);
    decisionsByFingerprint.set(change.fingerprint, change.label ? [...others, change] : others);
    return previous ?? { ...change, label: "" };
  });
  const changedImages = [
    ...new Set(changes.flatMap((change) => imagesByFingerprint.get(change.fingerprint))),
  ];
  changedImages.forEach(attachDecisions);
  publish("decisions", { images: changedImages });
  return inverse.reverse();
}

// The change shows at once, and is reverted if it cannot be stored.
export function applyChanges(changes) {
  writeCount++;
  review.pendingWriteCount++;
  const inverse = applyLocally(changes);
  writeQueue = writeQueue
    .then(() => source.writeDecisions(changes))
    .then(
      () => hideNotice("write"),
      (error) => {
        review.undoStack.length = 0;
        applyLocally(inverse);
        showNotice("write", `The decision was not stored. ${error.message}`);
      },
    )
    .then(() => {
      review.pendingWriteCount--;
      publish("decisions", { images: [] });
    });
  return inverse;
}

function applyUndoable(cell, changes) {
  if (changes.length) review.undoStack.push({ cell, changes: applyChanges(changes) });
}

const createDeletion = (decision) => ({ ...decision, label: "" });
export const roundPosition = (value) => Math.round(100 * value) / 100;

function createDecision(cell, { label, category }, comment, isFinal) {
  return {
    fingerprint: cell.image.fingerprint,
    x: roundPosition(cell.x),
    y: roundPosition(cell.y),
    label,
    category,
    reviewer: run.reviewer,
    labelSet: run.labelSet,
    isFinal,
    image: cell.image.name,
    modelGrade: cell.grade?.name ?? getOwnDecision(cell)?.modelGrade ?? "",
    comment,
    time: new Date().toISOString(),
  };
}

// A null `choice` clears the reviewer's decisions.
export function decideCells(cells, choice) {
  const changes = cells.flatMap((cell) => {
    const previous = getOwnDecision(cell);
    const comment = cell.draftComment ?? previous?.comment ?? "";
    cell.draftComment = undefined;
    return [
      previous && createDeletion(previous),
      choice && createDecision(cell, choice, comment, false),
    ];
  });
  applyUndoable(cells[0], changes.filter(Boolean));
}

// A null `choice` reopens the disagreement.
export function settleCell(cell, choice) {
  const deletions = getUsableDecisions(cell)
    .filter((decision) => decision.isFinal)
    .map(createDeletion);
  applyUndoable(cell, choice ? [...deletions, createDecision(cell, choice, "", true)] : deletions);
}

// Returns the affected cell, if there was anything to undo.
export function undoLastChange() {
  const entry = review.undoStack.pop();
  if (entry) applyChanges(entry.changes);
  return entry?.cell;
}

export const listReviewedCells = (scope) =>
  scope.images.flatMap((image) => image.reviewedCells).filter(getEffectiveDecision);

export function getAdequacy(scope) {
  const isConfirmed = listReviewedCells(scope).some((cell) => isAbnormal(getEffectiveGrade(cell)));
  return scope.adequacy && scope.adequacy !== "adequate" && isConfirmed
    ? run.confirmedAdequacy
    : scope.adequacy;
}

// The count per grade if each decision replaces the model's grade. The scope's cells must be loaded.
export function countAfterReview(scope) {
  const counts = grades.map((_, index) => scope.counts?.[index] ?? 0);
  for (const cell of listReviewedCells(scope)) {
    if (cell.grade) counts[grades.indexOf(cell.grade)]--;
    if (getEffectiveGrade(cell)) counts[grades.indexOf(getEffectiveGrade(cell))]++;
  }
  return counts;
}

// Each reviewed cell of the run once, however many duplicate files show it.
export const listDistinctReviewedCells = () =>
  listReviewedCells({ images: [...imagesByFingerprint.values()].map(([image]) => image) });
