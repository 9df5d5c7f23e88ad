// Cells, decoded from the records of `get_review_record_dtype`, and queries by position.

import { grades, run } from "#run";

const PROBABILITIES_OFFSET = 15;
export const RECORD_BYTES = PROBABILITIES_OFFSET + 4 * grades.length;
const GRID_STEP_UM = 64;
const GRID_ROW_STRIDE = 1 << 15;

export class Cell {
  // Without a record, it is a position that has a decision but no detection.
  constructor(image, x, y, offset = null) {
    const view = offset === null ? null : image.records;
    this.image = image;
    this.x = x;
    this.y = y;
    this.offset = offset;
    this.id = view?.getUint32(offset, true);
    this.grade = grades[view?.getUint8(offset + 12)];
    this.flags = view?.getUint8(offset + 14);
    this.risk = this.grade && this.computeWeightedProbability((grade) => grade.severity);
    this.decisions = null;
  }

  get isDetected() {
    return this.offset !== null;
  }

  get category() {
    return (
      (this.grade && run.categories[this.image.records.getUint8(this.offset + 13) - 1]?.name) ?? ""
    );
  }

  getProbability(gradeIndex) {
    return (
      this.grade &&
      this.image.records.getFloat32(this.offset + PROBABILITIES_OFFSET + 4 * gradeIndex, true)
    );
  }

  computeWeightedProbability(getWeight) {
    let total = 0;
    for (let index = 0; index < grades.length; index++)
      total += getWeight(grades[index]) * this.getProbability(index);
    return total;
  }

  get abnormalProbability() {
    return this.grade && this.computeWeightedProbability((grade) => !grade.isNormal);
  }
}

export function decodeCells(image, view) {
  image.records = view;
  image.cells = [];
  for (let offset = 0; offset < view.byteLength; offset += RECORD_BYTES) {
    image.cells.push(
      new Cell(image, view.getFloat32(offset + 4, true), view.getFloat32(offset + 8, true), offset),
    );
  }
}

export function measureDistanceUm({ pixelSize }, a, b) {
  return Math.hypot((a.x - b.x) * pixelSize[0], (a.y - b.y) * pixelSize[1]);
}

// A uniform grid over `points`, which are positions in `image`.
export class SpatialIndex {
  #image;
  #buckets = new Map();

  constructor(image, points = []) {
    this.#image = image;
    for (const point of points) this.add(point);
  }

  #getStep(value, axis) {
    return Math.floor((value * this.#image.pixelSize[axis]) / GRID_STEP_UM);
  }

  add(point) {
    const key = this.#getStep(point.y, 1) * GRID_ROW_STRIDE + this.#getStep(point.x, 0);
    const bucket = this.#buckets.get(key);
    if (bucket) bucket.push(point);
    else this.#buckets.set(key, [point]);
  }

  findInBox([left, top, width, height]) {
    const found = [];
    const isInside = ({ x, y }) => x >= left && x <= left + width && y >= top && y <= top + height;
    for (let row = this.#getStep(top, 1); row <= this.#getStep(top + height, 1); row++) {
      for (
        let column = this.#getStep(left, 0);
        column <= this.#getStep(left + width, 0);
        column++
      ) {
        for (const point of this.#buckets.get(row * GRID_ROW_STRIDE + column) ?? []) {
          if (isInside(point)) found.push(point);
        }
      }
    }
    return found;
  }

  findWithin(center, radiusUm) {
    const candidates = this.findInBox(getBoxAround(this.#image, center, 2 * radiusUm));
    return candidates.filter((point) => measureDistanceUm(this.#image, point, center) <= radiusUm);
  }
}

// Returns [left, top, width, height] of a square of `sizeUm`.
export function getBoxAround({ pixelSize }, { x, y }, sizeUm) {
  const [width, height] = pixelSize.map((length) => sizeUm / length);
  return [x - width / 2, y - height / 2, width, height];
}

export function getSpatialIndex(image) {
  return image.cells
    ? (image.spatialIndex ??= new SpatialIndex(image, image.cells))
    : new SpatialIndex(image);
}

// Pairs `points` with the points of `index` one to one, the closest first, as `match_points` does.
export function matchPoints(image, points, index) {
  const pairs = points.flatMap((point) =>
    index
      .findWithin(point, run.matchDistanceUm)
      .map((target) => [measureDistanceUm(image, point, target), point, target]),
  );
  const [matches, matchedTargets] = [new Map(), new Set()];
  for (const [, point, target] of pairs.sort((a, b) => a[0] - b[0])) {
    if (matches.has(point) || matchedTargets.has(target)) continue;
    matches.set(point, target);
    matchedTargets.add(target);
  }
  return matches;
}
