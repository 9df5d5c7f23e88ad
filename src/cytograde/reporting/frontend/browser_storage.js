// The decisions of report.html: those embedded in the file, and the changes kept in localStorage.
//
// Format 2 has one entry per fingerprint and label set, so duplicate files share their decisions
// and runs with different classes do not. Format 1 entries are read, and never modified.

import { matchPoints, SpatialIndex } from "#cells";
import { findGrade, images, REJECTION, run } from "#run";

const NOTES_KEY = "cytograde/2/notes";
const REVIEWER_KEY = "cytograde/2/reviewer";
const imagesByFingerprint = new Map(
  images.filter((image) => image.pixelSize).map((image) => [image.fingerprint, image]),
);
const embeddedByFingerprint = Map.groupBy(run.decisions, (decision) => decision.fingerprint);
const unsavedEntries = new Map(); // the fallback if localStorage is disabled or full

export const storageStatus = {
  hasFailed: false,
  isExported: true,
  conflicts: [],
  otherLabelCount: 0,
};

function readEntry(key) {
  if (unsavedEntries.has(key)) return unsavedEntries.get(key);
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    storageStatus.hasFailed = true;
    return null;
  }
}

function writeEntry(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    unsavedEntries.delete(key);
  } catch {
    storageStatus.hasFailed = true;
    unsavedEntries.set(key, value);
  }
}

// A format 1 key is `cytograde:FINGERPRINT`, followed by `:NAME` for a duplicate file.
function listFormat1Keys() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith("cytograde:"));
    return Map.groupBy(keys.sort(), (key) => key.match(/^cytograde:((sha256:)?[^:]*)/)[1]);
  } catch {
    return new Map();
  }
}

const getKey = (image) => `cytograde/2/${image.fingerprint}/${run.labelSet}`;
const isKnownLabel = (label) => label === REJECTION.label || Boolean(findGrade(label));

function migrateFormat1(image, keys) {
  const entries = keys.map(readEntry).filter(Boolean);
  const decisions = [];
  for (const entry of entries) {
    const marks = entry.marks
      .filter(([, , label]) => label)
      .map(([x, y, label]) => ({ x, y, label }));
    const duplicates = matchPoints(image, marks, new SpatialIndex(image, decisions));
    decisions.push(...marks.filter((mark) => !duplicates.has(mark)));
  }
  const defaults = {
    fingerprint: image.fingerprint,
    labelSet: run.labelSet,
    category: "",
    comment: "",
    time: "",
  };
  return {
    baseline: "",
    isExported: entries.every((entry) => entry.isExported !== false),
    otherLabelCount: decisions.filter(({ label }) => !isKnownLabel(label)).length,
    decisions: decisions
      .filter(({ label }) => isKnownLabel(label))
      .map((mark) => ({ ...defaults, ...mark })),
  };
}

// Stored decisions override the embedded ones only if they were made with those (the baseline) in view.
function readImageEntry(image, format1Keys) {
  const stored =
    readEntry(getKey(image)) ?? migrateFormat1(image, format1Keys.get(image.fingerprint) ?? []);
  const embedded = (embeddedByFingerprint.get(image.fingerprint) ?? []).map((item) => ({
    ...item,
    isEmbedded: true,
  }));
  const baseline = embedded.map(({ x, y, label, category }) => [x, y, label, category]).join();
  if (stored.baseline === baseline) return stored;
  const own = stored.decisions.filter((decision) => !decision.isEmbedded);
  const matches = matchPoints(image, own, new SpatialIndex(image, embedded));
  const conflicts = [...matches]
    .filter(([a, b]) => a.label !== b.label)
    .map(([a, b]) => ({ ...a, x: b.x, y: b.y }));
  const unmatched = own.filter((decision) => !matches.has(decision));
  const isExported = stored.isExported || !unmatched.length;
  return { ...stored, baseline, isExported, conflicts, decisions: [...embedded, ...unmatched] };
}

function readEntries() {
  const format1Keys = listFormat1Keys();
  return [...imagesByFingerprint.values()].map((image) => [
    image,
    readImageEntry(image, format1Keys),
  ]);
}

export function readReview() {
  const entries = readEntries().map(([, entry]) => entry);
  Object.assign(storageStatus, {
    isExported: entries.every((entry) => entry.isExported || !entry.decisions.length),
    conflicts: entries.flatMap((entry) => entry.conflicts ?? []),
    otherLabelCount: entries.reduce((total, entry) => total + (entry.otherLabelCount ?? 0), 0),
  });
  // The page has one reviewer. `author` keeps the name under which a decision was made.
  const convertDecision = (decision) => ({
    author: decision.reviewer,
    ...decision,
    reviewer: run.reviewer,
    isFinal: false,
  });
  return {
    decisions: entries.flatMap((entry) => entry.decisions.map(convertDecision)),
    notes: readEntry(NOTES_KEY) ?? [],
  };
}

export function writeDecisions(changes) {
  const format1Keys = listFormat1Keys();
  for (const [fingerprint, imageChanges] of Map.groupBy(changes, (change) => change.fingerprint)) {
    const image = imagesByFingerprint.get(fingerprint);
    let { baseline, decisions, conflicts = [] } = readImageEntry(image, format1Keys);
    for (const change of imageChanges) {
      const isElsewhere = ({ x, y }) => x !== change.x || y !== change.y;
      [decisions, conflicts] = [decisions.filter(isElsewhere), conflicts.filter(isElsewhere)];
      if (change.label) decisions.push(change);
    }
    writeEntry(getKey(image), { baseline, decisions, conflicts, isExported: false });
  }
  storageStatus.isExported = false;
}

export function markAsExported() {
  for (const [image, entry] of readEntries()) {
    if (!entry.isExported) writeEntry(getKey(image), { ...entry, isExported: true });
  }
  storageStatus.isExported = true;
}

export function writeNote(note) {
  const others = (readEntry(NOTES_KEY) ?? []).filter(
    (other) => other.fingerprints !== note.fingerprints,
  );
  writeEntry(NOTES_KEY, [...others, note]);
}

export const readReviewerName = () => readEntry(REVIEWER_KEY) ?? "";
export const writeReviewerName = (name) => writeEntry(REVIEWER_KEY, name);
