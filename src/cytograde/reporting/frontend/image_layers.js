// The viewer's pixels: the overview, covered by the server's tiles or by report.html's thumbnails.

import { camera, getImageBox, getPixelSize, getVisibleBox, getZoom } from "#camera";
import { getSpatialIndex } from "#cells";
import { isBitmapRequested, loadBitmap } from "#figures";
import { run } from "#run";
import { source } from "#source";

const MAX_PARALLEL_TILES = 3; // leaves the browser connections for storing decisions
const FALLBACK_LEVELS = 2;
const MIN_THUMBNAIL_SCALE = 1;
const MAX_THUMBNAIL_LAYERS = 100;
const THUMBNAIL_MPP = 0.4; // approximately
const MAX_MARKING_MPP = 2.1;
const MAX_PREFETCHED_TILES = 40; // more would evict each other from the bitmap cache
const MAX_OVERVIEW_ONLY_PIXELS = 4e6; // such an image may need no tiles, so its overview loads first
let activeTileCount = 0;

// Returns the { url, box } of the tiles that cover `box`, the nearest to its center first.
function listTiles(image, level, [left, top, width, height]) {
  // Tiles are aligned with the blocks in which the server reads a slide.
  const blockSize = Math.round(run.blockSizeUm / getPixelSize(image)[0]);
  const side = Math.min(blockSize * Math.ceil(400 / blockSize), 1024);
  const step = side * 2 ** level;
  const listIndices = (start, length, axis) => {
    const first = Math.max(Math.floor((start - image.origin[axis]) / step), 0);
    const end = Math.ceil(Math.min(start + length - image.origin[axis], image.size[axis]) / step);
    return Array.from(
      { length: Math.max(end - first, 0) },
      (_, index) => image.origin[axis] + (first + index) * step,
    );
  };
  const boxes = listIndices(top, height, 1).flatMap((y) =>
    listIndices(left, width, 0).map((x) => [x, y, step, step]),
  );
  const getDistance = ([x, y]) =>
    Math.hypot(x + (step - width) / 2 - left, y + (step - height) / 2 - top);
  return boxes
    .sort((a, b) => getDistance(a) - getDistance(b))
    .map((box) => ({ url: source.getRegionUrl(image, box, side), box }));
}

// Starts as many requests as are allowed. Each repaint calls it again, so a pan drops obsolete tiles.
function requestTiles(tiles, onLoad) {
  for (const { url } of tiles) {
    if (activeTileCount >= MAX_PARALLEL_TILES) return;
    if (isBitmapRequested(url)) continue;
    activeTileCount++;
    loadBitmap(url).loaded.then(() => {
      activeTileCount--;
      onLoad();
    });
  }
}

function listTileLayers(image, overview, nextCell, onLoad) {
  const downsample = 1 / (getZoom()[0] * devicePixelRatio);
  const level = Math.max(Math.floor(Math.log2(downsample) + 0.3), 0);
  if (overview && image.size[0] / overview.naturalWidth <= 2 ** level)
    return { layers: [], isComplete: true };
  const tiles = listTiles(image, level, getVisibleBox());
  requestTiles(tiles, onLoad);
  const isComplete = tiles.every(({ url }) => isBitmapRequested(url) && !loadBitmap(url).isPending);
  if (isComplete && nextCell?.image === image && tiles.length <= MAX_PREFETCHED_TILES)
    requestTiles(listTiles(image, level, getVisibleBox(nextCell)), onLoad);
  const coarser = Array.from({ length: isComplete ? 0 : FALLBACK_LEVELS }, (_, index) =>
    listTiles(image, level + FALLBACK_LEVELS - index, getVisibleBox()),
  );
  return {
    layers: [...coarser.flat(), ...tiles].filter(({ url }) => isBitmapRequested(url)),
    isComplete,
  };
}

// Thumbnails are drawn where they are sharper than the overview.
function listThumbnailLayers(image, overview) {
  if (
    !image.pixelSize ||
    camera.scale < MIN_THUMBNAIL_SCALE ||
    getOverviewMpp(image, overview) < THUMBNAIL_MPP
  )
    return [];
  const cells = getSpatialIndex(image).findInBox(getVisibleBox(camera, run.thumbnailSizeUm / 2));
  return cells.map(source.getThumbnail).filter(Boolean).slice(0, MAX_THUMBNAIL_LAYERS);
}

const getOverviewMpp = (image, overview) =>
  (image.size[0] * getPixelSize(image)[0]) / (overview?.naturalWidth ?? 0);

export function loadOverview(image, onLoad) {
  const url = source.getOverviewUrl(image);
  const bitmap = url && loadBitmap(url);
  if (bitmap?.isPending) bitmap.loaded.then(onLoad);
  return bitmap;
}

// Calls `drawBitmap(element, box)` from coarse to fine, and `onLoad` whenever there is more to draw.
// Returns whether everything visible is drawn at its final resolution.
export function paintImageLayers(drawBitmap, nextCell, onLoad) {
  const { image } = camera;
  const overview = loadOverview(image, onLoad);
  if (!overview) return true;
  if (overview.isPending && image.size[0] * image.size[1] < MAX_OVERVIEW_ONLY_PIXELS) return false;
  const { layers, isComplete } = source.getRegionUrl
    ? listTileLayers(image, overview.element, nextCell, onLoad)
    : { layers: listThumbnailLayers(image, overview.element), isComplete: !overview.isPending };
  const bitmaps = layers.map(({ url }) => loadBitmap(url));
  const isCovered =
    source.getRegionUrl &&
    isComplete &&
    bitmaps.length &&
    bitmaps.every((bitmap) => bitmap.element);
  if (overview.element && !isCovered) drawBitmap(overview.element, getImageBox(image));
  bitmaps.forEach(({ element }, index) => element && drawBitmap(element, layers[index].box));
  // Tiles report their own completion.
  const pending = source.getRegionUrl ? [] : bitmaps.filter((bitmap) => bitmap.isPending);
  for (const bitmap of pending) bitmap.loaded.then(onLoad);
  return isComplete && !pending.length;
}

// Whether the viewer's pixels at `point` are fine enough to click on the intended nucleus.
export function isNucleusResolved(image, point) {
  if (camera.scale < 1 / MAX_MARKING_MPP) return false;
  const overview = loadOverview(image, () => {})?.element;
  const containsPoint = ({ box: [left, top, width, height] }) =>
    point.x >= left && point.x < left + width && point.y >= top && point.y < top + height;
  return (
    Boolean(source.getRegionUrl) ||
    getOverviewMpp(image, overview) <= MAX_MARKING_MPP ||
    listThumbnailLayers(image, overview).some(containsPoint)
  );
}
