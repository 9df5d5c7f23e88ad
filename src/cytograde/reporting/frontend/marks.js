// The cells' marks in the viewer. Painting and hit testing share one layout.

import { camera, convertToImage, createProjection, getVisibleBox } from "#camera";
import { getSpatialIndex, measureDistanceUm } from "#cells";
import { getEffectiveDecision, getEffectiveGrade } from "#decisions";
import { getElement } from "#dom";
import { getCellStyle } from "#figures";
import { state } from "#state";

const MIN_SCALE_FOR_ALL_MARKS = 0.3;
const MAX_CELLS_FOR_ALL_MARKS = 5000;
const MIN_OFFSET_SCALE = 1.5; // from here on, a mark stands beside its nucleus so as not to hide it
const OFFSET_UM = 5.5;
const CELL_RADIUS_UM = 14;
const paths = new Map();

const isProminent = (cell) => cell.decisions !== null || cell.grade?.isNormal === false;

// On a zoomed-out slide, only abnormal and reviewed cells are marked.
export function listVisibleCells(marginUm) {
  const { image, scale } = camera;
  if (!image.cells || !image.pixelSize) return [];
  const extraCells = image.reviewedCells.filter((cell) => !cell.isDetected);
  if (scale >= MIN_SCALE_FOR_ALL_MARKS)
    return getSpatialIndex(image).findInBox(getVisibleBox(camera, marginUm)).concat(extraCells);
  if (image.cells.length <= MAX_CELLS_FOR_ALL_MARKS) return image.cells.concat(extraCells);
  image.abnormalCells ??= image.cells
    .filter((cell) => cell.grade?.isNormal === false)
    .sort((a, b) => b.risk - a.risk)
    .slice(0, MAX_CELLS_FOR_ALL_MARKS);
  return [...new Set([...image.abnormalCells, ...image.reviewedCells])];
}

// Returns the marks in painting order, with the most severe on top.
export function layOutMarks() {
  if (!getElement("marks").checked) return [];
  const { scale } = camera;
  const [project, offset] = [createProjection(), scale >= MIN_OFFSET_SCALE ? OFFSET_UM * scale : 0];
  const size = Math.min(Math.max(Math.sqrt(scale), 0.3), 1);
  const marks = listVisibleCells(2 * OFFSET_UM).map((cell) => {
    const { x, y } = project(cell);
    const rank = (getEffectiveGrade(cell)?.severity ?? 0) + Boolean(cell.decisions) / 10;
    return {
      cell,
      x: x + offset,
      y: y - offset,
      offset,
      size: isProminent(cell) ? Math.max(size, 0.65) : 0.75 * size,
      rank,
    };
  });
  return marks.sort((a, b) => a.rank - b.rank);
}

// A short line from a mark toward its nucleus.
function paintPointer(context, x, y, length) {
  context.beginPath();
  context.moveTo(x, y);
  context.lineTo(x - length, y + length);
  for (const [strokeStyle, lineWidth] of [
    ["#0008", 2.6],
    ["#fff", 1],
  ])
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

export function paintMarks(context) {
  for (const { cell, x, y, offset, size } of layOutMarks()) {
    if (offset && cell === state.cell) continue; // it has brackets, and its chromatin stays visible
    const { shape, color } = getCellStyle(cell);
    context.fillStyle = color;
    if (size < 0.6) {
      context.fillRect(x - 3 * size, y - 3 * size, 6 * size, 6 * size);
      continue;
    }
    if (offset) paintPointer(context, x, y, 0.45 * offset);
    if (!paths.has(shape)) paths.set(shape, new Path2D(shape));
    context.save();
    context.transform(size, 0, 0, size, x, y);
    Object.assign(context, {
      strokeStyle: getEffectiveDecision(cell) ? "#000" : "#fff",
      lineWidth: 2.4,
    });
    context.stroke(paths.get(shape));
    context.fill(paths.get(shape));
    context.restore();
  }
}

function findNearest(items, getDistance, maxDistance) {
  let nearest;
  for (const item of items) {
    const distance = getDistance(item);
    if (distance <= maxDistance) [nearest, maxDistance] = [item, distance];
  }
  return nearest;
}

// Returns the cell whose mark is within `radius` CSS pixels of the viewport position `point`.
export function findMarkedCell(point, radius) {
  const marks = layOutMarks();
  const getDistance = (mark) => Math.hypot(mark.x - point.x, mark.y - point.y);
  // From afar, normal cells are specks, and the reviewer aims at a prominent mark.
  const prominent = camera.scale < 0.5 ? marks.filter((mark) => isProminent(mark.cell)) : [];
  return (
    findNearest(marks, getDistance, 1) ??
    findNearest(prominent, getDistance, radius) ??
    findNearest(marks, getDistance, radius)
  )?.cell;
}

export function findCellAt(point, markRadius) {
  const position = convertToImage(point);
  const getDistance = (cell) => measureDistanceUm(camera.image, cell, position);
  return (
    findMarkedCell(point, markRadius) ??
    findNearest(listVisibleCells(CELL_RADIUS_UM), getDistance, CELL_RADIUS_UM)
  );
}
