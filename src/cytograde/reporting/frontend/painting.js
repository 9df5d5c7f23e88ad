// Painting of the viewer and of its minimap.

import {
  camera,
  canvas,
  createProjection,
  getFitScale,
  getImageBox,
  getVisibleBox,
  getZoom,
} from "#camera";
import { getElement } from "#dom";
import { getCellStyle, loadBitmap, requestOutlines } from "#figures";
import { loadOverview, paintImageLayers } from "#image_layers";
import { listVisibleCells, paintMarks } from "#marks";
import { run } from "#run";
import { state } from "#state";

const MIN_OUTLINE_SCALE = 1;
const OUTLINE_MARGIN_UM = 40;
const OVERLAP_FLAG = run.flags.includes("overlapping") ? 1 << run.flags.indexOf("overlapping") : 0;
const MINIMAP_SIDE = 120;
const MAX_SCALE_BAR_WIDTH = 130;
const reducedOverviews = new WeakMap();
let isPaintRequested = false;

export function requestPaint() {
  canvas.ariaBusy = "true";
  if (!isPaintRequested) requestAnimationFrame(paintViewer);
  isPaintRequested = true;
}

function prepareCanvas(element, width, height) {
  const [deviceWidth, deviceHeight] = [width, height].map((length) =>
    Math.round(length * devicePixelRatio),
  );
  if (element.width !== deviceWidth || element.height !== deviceHeight)
    Object.assign(element, { width: deviceWidth, height: deviceHeight });
  const context = element.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

// Edges are rounded to device pixels, so that adjacent tiles leave no seam.
function projectBox([left, top, width, height]) {
  const project = createProjection();
  const round = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  const [start, end] = [
    project({ x: left, y: top }),
    project({ x: left + width, y: top + height }),
  ];
  return [
    round(start.x),
    round(start.y),
    round(end.x) - round(start.x),
    round(end.y) - round(start.y),
  ];
}

// The mask has one pixel per block. Its first row and column start at the image's origin.
function paintUnreadableRegions(context, { origin, unreadableMask }, convertBox, opacity) {
  const bitmap = unreadableMask && loadBitmap(`data:image/png;base64,${unreadableMask.png}`);
  if (bitmap?.isPending) bitmap.loaded.then(requestPaint);
  if (!bitmap?.element) return;
  context.save();
  Object.assign(context, { imageSmoothingEnabled: false, globalAlpha: opacity });
  context.drawImage(bitmap.element, ...convertBox([...origin, ...unreadableMask.size]));
  context.restore();
}

function paintOutlines(context) {
  const [cells, project] = [listVisibleCells(OUTLINE_MARGIN_UM), createProjection()];
  const missing = cells.filter((cell) => cell.isDetected && !cell.outlines);
  if (missing.length) requestOutlines(missing).then(requestPaint);
  for (const cell of cells) {
    // In a dense group, the outlines of all the cytoplasm would hide the nuclei.
    const isCrowded = cell.flags & OVERLAP_FLAG && cell !== state.cell;
    for (const points of cell.outlines?.slice(isCrowded ? 1 : 0) ?? []) {
      context.beginPath();
      for (const { x, y } of points.map(([x, y]) => project({ x, y }))) context.lineTo(x, y);
      context.closePath();
      for (const [strokeStyle, lineWidth] of [
        ["#fff9", 3],
        [getCellStyle(cell).color, 1.4],
      ]) {
        Object.assign(context, { strokeStyle, lineWidth }).stroke();
      }
    }
  }
  return !missing.length;
}

// Four corner brackets, which cover less of the cell than a square.
function paintSelection(context, cell, radiusUm) {
  const { x, y } = createProjection()(cell);
  const radius = Math.max(radiusUm * camera.scale, 9);
  const arm = Math.min(radius / 2, 12);
  context.beginPath();
  for (const [signX, signY] of [
    [-1, -1],
    [1, -1],
    [1, 1],
    [-1, 1],
  ]) {
    context.moveTo(x + signX * (radius - arm), y + signY * radius);
    context.lineTo(x + signX * radius, y + signY * radius);
    context.lineTo(x + signX * radius, y + signY * (radius - arm));
  }
  for (const [strokeStyle, lineWidth] of [
    ["#fff", 4],
    ["#000", 2],
  ])
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

function paintScaleBar(context) {
  const decade = 10 ** Math.floor(Math.log10(MAX_SCALE_BAR_WIDTH / camera.scale));
  const lengthUm =
    [5, 2, 1]
      .map((factor) => factor * decade)
      .find((length) => length * camera.scale <= MAX_SCALE_BAR_WIDTH) ?? decade;
  const [width, bottom] = [lengthUm * camera.scale, canvas.clientHeight - 8];
  context.fillStyle = "#fffe";
  context.fillRect(8, bottom - 26, width + 12, 26);
  Object.assign(context, {
    fillStyle: "#000",
    font: "600 11px system-ui, sans-serif",
    textAlign: "center",
  });
  context.fillRect(14, bottom - 8, width, 3);
  context.fillText(
    lengthUm < 1000 ? `${lengthUm} µm` : `${lengthUm / 1000} mm`,
    14 + width / 2,
    bottom - 12,
  );
}

function paintMinimap(image) {
  const [minimap, overview] = [
    getElement("minimap"),
    image && loadOverview(image, requestPaint)?.element,
  ];
  minimap.hidden = !overview || camera.scale < 1.5 * getFitScale(image);
  if (minimap.hidden) return;
  const lengths = image.size.map((length, axis) => length * getZoom()[axis]);
  const [width, height] = lengths.map((length) =>
    Math.max((MINIMAP_SIDE * length) / Math.max(...lengths), 8),
  );
  minimap.style.width = `${width}px`;
  const context = prepareCanvas(minimap, width, height);
  const [scaleX, scaleY] = [width / image.size[0], height / image.size[1]];
  const convertBox = ([left, top, w, h]) => [
    (left - image.origin[0]) * scaleX,
    (top - image.origin[1]) * scaleY,
    w * scaleX,
    h * scaleY,
  ];
  // Reducing a slide's overview for every frame would be slow.
  if (!reducedOverviews.has(overview)) {
    const reduced = new OffscreenCanvas(minimap.width, minimap.height);
    Object.assign(reduced.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(
      overview,
      0,
      0,
      reduced.width,
      reduced.height,
    );
    reducedOverviews.set(overview, reduced);
  }
  context.drawImage(reducedOverviews.get(overview), 0, 0, width, height);
  paintUnreadableRegions(context, image, convertBox, 0.6);
  const [left, top, boxWidth, boxHeight] = convertBox(getVisibleBox());
  Object.assign(context, { strokeStyle: "#000", lineWidth: 1.5 }).strokeRect(
    left - 2,
    top - 2,
    boxWidth + 4,
    boxHeight + 4,
  );
}

function paintViewer() {
  isPaintRequested = false;
  const context = prepareCanvas(canvas, canvas.clientWidth, canvas.clientHeight);
  const { image, scale } = camera;
  let isComplete = true;
  if (image && scale > 0) {
    context.save();
    context.rect(...projectBox(getImageBox(image)));
    context.clip();
    const nextCell = state.listing.cells[state.cursor + 1];
    isComplete = paintImageLayers(
      (element, box) => context.drawImage(element, ...projectBox(box)),
      nextCell,
      requestPaint,
    );
    if (getElement("marks").checked)
      paintUnreadableRegions(context, image, projectBox, scale < 1 ? 0.45 : 0.15);
    context.restore();
    if (getElement("outlines").checked && scale >= MIN_OUTLINE_SCALE)
      isComplete = paintOutlines(context) && isComplete;
    paintMarks(context);
    const selected = state.isDecidingTogether ? state.listing.stacks.get(state.cell) : [state.cell];
    for (const cell of selected)
      if (cell?.image === image) paintSelection(context, cell, selected.length > 1 ? 6 : 12);
    if (image.pixelSize) paintScaleBar(context);
  }
  paintMinimap(image);
  canvas.ariaBusy = String(!isComplete || isPaintRequested);
}
