// The gallery's content: a scope's cells, filtered, sorted, divided into sections and stacked.

import { SpatialIndex } from "#cells";
import {
  getEffectiveGrade,
  getOtherDecisions,
  getOwnDecision,
  isDisputed,
  isRejected,
} from "#decisions";
import { computeSum } from "#format";
import { features, grades, gradesBySeverity, hasNormalGrade, isAbnormal, isBlind, run } from "#run";
import { source } from "#source";

const STACK_RADIUS_UM = 30; // every nucleus of a stack is visible in its first cell's thumbnail
const MAX_STACKED_CELLS = 5000; // per section; stacking all of a large one would delay the gallery

// A test returns undefined for a cell that lacks the tested property.
const testFlags = (test) => (cell) => (cell.isDetected ? test(cell.flags) : undefined);
export const FILTERS = new Map([
  ["all cells", () => true],
  ["not reviewed", (cell) => !getOwnDecision(cell)],
  ["reviewed", (cell) => Boolean(getOwnDecision(cell))],
  ...(run.server
    ? [
        [
          "reviewed by others",
          (cell) => cell.decisions !== null && getOtherDecisions(cell).length > 0,
        ],
      ]
    : []),
  ...(run.server && !isBlind ? [["disagreements", isDisputed]] : []),
  ["no flag", testFlags((flags) => flags === 0)],
  ...run.flags.map((name, bit) => [
    name.replaceAll("_", " "),
    testFlags((flags) => Boolean(flags & (1 << bit))),
  ]),
]);

const MODEL_KEYS = [
  {
    name: "suspicion",
    description: "The expected severity under the model's probabilities",
    getValue: (cell) => cell.risk,
  },
  ...(hasNormalGrade ? [{ name: "p_abnormal", getValue: (cell) => cell.abnormalProbability }] : []),
  ...grades.map((grade, index) => ({
    name: `p_${grade.name}`,
    getValue: (cell) => cell.getProbability(index),
  })),
];
// The cells' numbers follow their positions, so this order reveals nothing about the model's grades.
const POSITION_KEY = { name: "position", getValue: () => 0 }; // ties keep the order of cells.csv
export const SORT_KEYS = [...(isBlind ? [POSITION_KEY] : MODEL_KEYS), ...features];

// Cells stay in the section of the model's grade while they are reviewed, so that no tile moves.
const [MISSED, UNDETECTED, REJECTED, ANY] = [
  "Marked as missed",
  "Reviewed, no longer detected",
  "Rejected, no longer detected",
  "Cells",
];

function getSectionKey(cell) {
  if (cell.isDetected) return cell.grade ?? ANY;
  if (isBlind) return ANY;
  if (isRejected(cell)) return REJECTED;
  return cell.decisions.some((decision) => decision.modelGrade) ? UNDETECTED : MISSED;
}

// Cells without a value come last, and so do cells of report.html that have no picture.
function sortCells(cells, getValue, isDescending) {
  // A sort without a comparison function is several times faster, so each key is an integer:
  // the value's float32 bits, made monotonic, above the cell's index.
  const keys = new BigUint64Array(cells.length);
  const [words, floats] = [new Int32Array(keys.buffer), new Float32Array(keys.buffer)];
  cells.forEach((cell, index) => {
    const value = getValue(cell) ?? NaN;
    floats[2 * index + 1] = Number.isNaN(value) ? Infinity : isDescending ? -value : value;
    words[2 * index + 1] ^= (words[2 * index + 1] >> 31) | (1 << 31);
    words[2 * index] = index;
  });
  keys.sort();
  const sorted = cells.map((_, rank) => cells[words[2 * rank]]);
  return run.server
    ? sorted
    : [...sorted.filter(source.hasPicture), ...sorted.filter((cell) => !source.hasPicture(cell))];
}

// Adds each stacked cell's stack to `stacks`. Returns `cells` with each stack's members adjacent.
function stackCells(sectionCells, stacks) {
  const cells = sectionCells.slice(0, MAX_STACKED_CELLS);
  const byImage = Map.groupBy(cells, (cell) => cell.image);
  const indices = new Map(
    [...byImage].map(([image, members]) => [image, new SpatialIndex(image, members)]),
  );
  const ranks = new Map(cells.map((cell, rank) => [cell, rank]));
  const ordered = new Set();
  for (const cell of cells) {
    if (ordered.has(cell)) continue;
    const neighbors = indices.get(cell.image).findWithin(cell, STACK_RADIUS_UM);
    const stack = neighbors
      .filter((other) => !ordered.has(other))
      .sort((a, b) => ranks.get(a) - ranks.get(b));
    for (const member of stack) {
      ordered.add(member);
      if (stack.length > 1) stacks.set(member, stack);
    }
  }
  return [...ordered].concat(sectionCells.slice(MAX_STACKED_CELLS));
}

export async function buildListing(
  scope,
  { grade, filter, sortKey, isDescending, minimum, maximum, isStacked },
) {
  const getValue =
    sortKey.getValue ?? (await source.loadFeature(scope.images, features.indexOf(sortKey)));
  const hasLimits = !Number.isNaN(minimum) || !Number.isNaN(maximum);
  const testLimits = (value) =>
    value === undefined ? undefined : !Number.isNaN(value) && !(value < minimum || value > maximum);
  const test = FILTERS.get(filter);
  const passing = [];
  let [untestedCount, unsortedCount] = [0, 0];
  for (const image of scope.images) {
    for (const cell of image.cells.concat(image.extraCells.filter((extra) => extra.decisions))) {
      if (grade && grade !== getEffectiveGrade(cell)) continue;
      const passes = test(cell) && (!hasLimits || testLimits(getValue(cell)));
      if (passes) passing.push(cell);
      else if (passes === undefined) untestedCount++;
      if (passes && cell.isDetected && getValue(cell) === undefined) unsortedCount++;
    }
  }
  const groups = Map.groupBy(passing, getSectionKey);
  const stacks = new Map();
  const sections = [MISSED, UNDETECTED, ...gradesBySeverity, ANY, REJECTED]
    .filter((key) => groups.has(key))
    .map((key) => {
      const cells = sortCells(groups.get(key), getValue, isDescending);
      const sectionGrade = grades.includes(key) ? key : undefined;
      return {
        title: sectionGrade?.name ?? key,
        grade: sectionGrade,
        cells: isStacked && isAbnormal(sectionGrade) ? stackCells(cells, stacks) : cells,
      };
    });
  const conditions = [
    grade && `Grade = ${grade.name}`,
    filter !== "all cells" && `Show = ${filter}`,
    !Number.isNaN(minimum) && `${sortKey.name} ≥ ${minimum}`,
    !Number.isNaN(maximum) && `${sortKey.name} ≤ ${maximum}`,
  ];
  return {
    sections,
    cells: [].concat(...sections.map((section) => section.cells)),
    stacks,
    sortKey,
    getValue,
    conditions: conditions.filter(Boolean),
    untestedCount,
    unsortedCount,
    omittedCount: computeSum(scope.images.map((image) => image.cellCount - image.recordCount)),
  };
}
