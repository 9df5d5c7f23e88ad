// The run that the page shows: its classes, images and cases. Positions are full-resolution pixels.

import { getElement } from "#dom";
import { computeSum } from "#format";
import { parseJson } from "#json";

export const run = parseJson(getElement("data").textContent);
getElement("data").remove();

export const { grades, features, images } = run;
export const isBlind = Boolean(run.server?.isBlind);
export const gradesBySeverity = grades.toSorted((a, b) => b.severity - a.severity);
export const hasNormalGrade = grades.some((grade) => grade.isNormal);
export const findGrade = (name) => grades.find((grade) => grade.name === name);
export const isAbnormal = (grade) => hasNormalGrade && grade?.isNormal === false;

// A choice is what a reviewer can assign: a grade, a Bethesda category or a rejection.
export const REJECTION = { label: run.nonCellLabel, category: "" };
export const gradeChoices = grades.map((grade) => ({ label: grade.name, category: "" }));
export const categoryChoices = run.categories
  .filter(({ name, label }) => name !== label && findGrade(label))
  .map(({ name, label }) => ({ label, category: name }));
export const formatChoice = (choice) => choice.category || choice.label;
export const isSameChoice = (a, b) => a?.label === b.label && formatChoice(a) === formatChoice(b);

for (const [index, image] of images.entries()) {
  // `cells` is null until it is loaded. `extraCells` have a decision but no detection.
  Object.assign(image, { index, cells: null, extraCells: [], reviewedCells: [] });
}

// A scope is the set of images that the gallery shows: a case, one of its images, or the whole run.
export function createScope(name, scopeImages, summary = {}) {
  const sumOver = (getValue) => computeSum(scopeImages.map(getValue));
  return {
    name,
    images: scopeImages,
    message: summary.message ?? "",
    score: summary.score ?? null,
    adequacy: summary.adequacy ?? "",
    cellCount: sumOver((image) => image.cellCount),
    counts: isBlind ? null : grades.map((_, index) => sumOver((image) => image.counts[index])),
    needsReview: scopeImages.some((image) => image.needsReview),
  };
}

export const compareByPriority = (a, b) =>
  b.needsReview - a.needsReview || (b.score ?? -1) - (a.score ?? -1);

function createCases() {
  const summaries = new Map(run.cases.map((summary) => [summary.name, summary]));
  for (const image of images) image.scope = createScope(image.name, [image], image);
  const groups = Map.groupBy(images, (image) => summaries.get(image.caseName) ?? image);
  return [...groups].map(([summary, members]) => {
    // As in cases.csv, the cells of duplicate files count once.
    const distinct = [...Map.groupBy(members, (image) => image.fingerprint || image).values()].map(
      ([image]) => image,
    );
    const scope = summary.scope ?? { ...createScope(summary.name, distinct, summary), members };
    for (const image of members) image.case = scope;
    return scope;
  });
}

export const isGrouped = run.cases.length > 0;
export const cases = createCases().sort(compareByPriority);
