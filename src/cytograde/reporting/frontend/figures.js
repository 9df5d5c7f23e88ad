// Symbols of grades and pictures of cells, shared by the gallery, the viewer and the case report.

import { getBoxAround } from "#cells";
import { getEffectiveGrade, isRejected } from "#decisions";
import { createElement, getElement, setChildren } from "#dom";
import { formatCount } from "#format";
import { grades, gradesBySeverity, run } from "#run";
import { source } from "#source";

// Each grade has a shape as well as a color.
const ABNORMAL_SHAPES = ["M0-5 5 0 0 5-5 0Z", "M0-5 5 4H-5Z", "M-4-4H4V4H-4Z", "M0 5 5-4H-5Z"];
const CIRCLE = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0";
const CROSS = "M-4-3l1-1 3 3 3-3 1 1-3 3 3 3-1 1-3-3-3 3-1-1 3-3Z";
const NEUTRAL_COLOR = "#5a6573";
const SCALE_BAR_UM = 20;
const CROP_SIDE = 224;
const MAX_CACHED_BITMAPS = 160;

export function getGradeStyle(grade) {
  const isRound = !grade || grade.isNormal;
  const shape = isRound
    ? CIRCLE
    : ABNORMAL_SHAPES[gradesBySeverity.indexOf(grade) % ABNORMAL_SHAPES.length];
  return { shape, color: grade?.color ?? NEUTRAL_COLOR };
}

export const getCellStyle = (cell) =>
  isRejected(cell)
    ? { shape: CROSS, color: NEUTRAL_COLOR }
    : getGradeStyle(getEffectiveGrade(cell));

export function createSymbol({ shape, color }) {
  const attributes = { class: "symbol", viewBox: "-5 -5 10 10", "aria-hidden": "true" };
  return createElement("svg", attributes, createElement("path", { d: shape, fill: color }));
}

export function createCounts(counts, withNames = false) {
  const items = gradesBySeverity.map((grade) => {
    const count = counts[grades.indexOf(grade)];
    const text = withNames ? `${formatCount(count)} ${grade.name}` : formatCount(count);
    return createElement(
      "span",
      { class: count ? "" : "zero", title: grade.name },
      createSymbol(getGradeStyle(grade)),
      text,
    );
  });
  return createElement("span", { class: "counts" }, items);
}

const bitmaps = new Map(); // in the order of last use

// Returns { element, loaded }. `element` is null until the promise `loaded` settles, and after a failure.
export function loadBitmap(url) {
  let bitmap = bitmaps.get(url);
  if (!bitmap) {
    const element = createElement("img", { fetchpriority: "high", src: url });
    bitmap = { element: null, isPending: true };
    bitmap.loaded = element
      .decode()
      .then(
        () => (bitmap.element = element),
        () => null,
      )
      .finally(() => (bitmap.isPending = false));
  }
  bitmaps.delete(url);
  bitmaps.set(url, bitmap);
  if (bitmaps.size > MAX_CACHED_BITMAPS) bitmaps.delete(bitmaps.keys().next().value);
  return bitmap;
}

export const isBitmapRequested = (url) => bitmaps.has(url);

function cropOverview(image, [left, top, width, height]) {
  const canvas = createElement("canvas", { width: CROP_SIDE, height: CROP_SIDE });
  loadBitmap(source.getOverviewUrl(image)).loaded.then((overview) => {
    const context = canvas.getContext("2d");
    context.scale(CROP_SIDE / width, CROP_SIDE / height);
    if (overview)
      context.drawImage(overview, image.origin[0] - left, image.origin[1] - top, ...image.size);
  });
  return canvas;
}

function createPicture(cell, thumbnail, box, isLazy) {
  const createPlaceholder = (text) => createElement("span", { class: "placeholder" }, text);
  if (thumbnail) {
    const onerror = (event) => event.target.replaceWith(createPlaceholder("Image unavailable"));
    const attributes = isLazy ? { loading: "lazy", fetchpriority: "low" } : {};
    return createElement("img", {
      ...attributes,
      src: thumbnail.url,
      alt: `Cell ${cell.id ?? ""}`,
      onerror,
    });
  }
  return source.hasPicture(cell)
    ? cropOverview(cell.image, box)
    : createPlaceholder("No picture in this file");
}

// `members` are the cells whose nuclei are outlined if outlines are shown.
export function createFigure(cell, { members = [cell], hasScaleBar = false, isLazy = false } = {}) {
  const thumbnail = source.getThumbnail(cell);
  const box = thumbnail?.box ?? getBoxAround(cell.image, cell, run.thumbnailSizeUm);
  const pointers = [0, 90, 180, 270].map((angle) => {
    const transform = `translate(${cell.x} ${cell.y}) scale(${box[2] / 100} ${box[3] / 100}) rotate(${angle})`;
    return createElement("path", { d: "M0-17l-1.6-4.5h3.2Z", transform });
  });
  const overlay = createElement(
    "svg",
    { viewBox: box.join(" "), preserveAspectRatio: "none", "aria-hidden": "true" },
    pointers,
  );
  if (getElement("outlines").checked) {
    requestOutlines(members).then(() => {
      const createPolygon = (points, className) =>
        points && createElement("polygon", { class: className, points: points.join(" ") });
      const nuclei = members.map((member) => createPolygon(member.outlines?.[1], "nucleus"));
      if (cell.outlines?.length) setChildren(overlay, createPolygon(cell.outlines[0]), nuclei);
    });
  }
  const scaleStyle = `width:${(100 * SCALE_BAR_UM) / run.thumbnailSizeUm}%`;
  const scaleBar =
    hasScaleBar &&
    createElement("span", { class: "scale-bar", style: scaleStyle }, `${SCALE_BAR_UM} µm`);
  return createElement(
    "span",
    { class: "figure" },
    createPicture(cell, thumbnail, box, isLazy),
    overlay,
    scaleBar,
  );
}

let outlineBatch = null;

// Loads the missing outlines of `cells`. All calls within one task share a request.
export function requestOutlines(cells) {
  const missing = cells.filter((cell) => cell.isDetected && !cell.outlinesLoaded);
  if (missing.length && !outlineBatch) {
    const batch = (outlineBatch = { cells: [] });
    batch.loaded = Promise.resolve().then(() => {
      outlineBatch = null;
      return source.loadOutlines(batch.cells);
    });
  }
  for (const cell of missing) {
    cell.outlinesLoaded = outlineBatch.loaded;
    outlineBatch.cells.push(cell);
  }
  return Promise.all(cells.map((cell) => cell.outlinesLoaded));
}
