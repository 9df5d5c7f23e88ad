// The viewer's input: mouse, touch and keyboard navigation, picking cells, and marking missed ones.

import {
  camera,
  canvas,
  convertToImage,
  fitCamera,
  getFitScale,
  getImageBox,
  getViewportCenter,
  moveCamera,
  panCamera,
  zoomCamera,
} from "#camera";
import { measureDistanceUm } from "#cells";
import { createExtraCell, decideCells, roundPosition } from "#decisions";
import { createElement, getElement } from "#dom";
import { requestOutlines } from "#figures";
import { formatPercent } from "#format";
import { isNucleusResolved } from "#image_layers";
import { findCellAt, findMarkedCell, listVisibleCells } from "#marks";
import { selectCell, showExtraCell } from "#navigation";
import { requestPaint } from "#painting";
import { categoryChoices, formatChoice, gradesBySeverity, run } from "#run";
import { source } from "#source";
import { publish, state, subscribe } from "#state";

const ZOOM_STEP = 1.6;
const MIN_CELL_SCALE = 1.5;
const DRAG_THRESHOLD = { mouse: 4, touch: 10 };
const MARK_RADIUS = { mouse: 8, touch: 16 };
const TYPICAL_NUCLEUS_RADIUS_UM = 6;
const markChoices = [
  ...gradesBySeverity.map((grade) => ({ label: grade.name, category: "" })),
  ...categoryChoices,
];
const pointers = new Map(); // the viewport position of each pointer that is down
let cellScale = 4; // the zoom at which a selected cell is shown, which follows the reviewer's
let pendingZoom = null;
let press = null;

const isMarking = () => getElement("mark").ariaPressed === "true";
const getPosition = (event) => ({ x: event.offsetX, y: event.offsetY });

function showNote(text) {
  const { image } = camera;
  const defaultText = isMarking()
    ? "Click the missed cell's nucleus."
    : image?.unreadableMask &&
      `Shaded: the ${formatPercent(image.unreadableFraction)} that could not be read.`;
  const noPicture =
    state.scope && !state.listing.isLoading && !(image && source.getOverviewUrl(image));
  getElement("viewer-note").textContent =
    text ?? (noPicture ? "There is no picture of this image." : defaultText || "");
}

function zoomNow(factor, anchor) {
  zoomCamera(factor, anchor);
  if (camera.scale >= MIN_CELL_SCALE) cellScale = camera.scale;
  requestPaint();
}

function animateZoom() {
  if (!pendingZoom || !camera.image) return;
  const isLastFrame = Math.abs(Math.log(pendingZoom.factor)) < 0.02;
  const factor = isLastFrame ? pendingZoom.factor : pendingZoom.factor ** 0.4;
  zoomNow(factor, pendingZoom.anchor);
  pendingZoom = isLastFrame ? null : { ...pendingZoom, factor: pendingZoom.factor / factor };
  if (pendingZoom) requestAnimationFrame(animateZoom);
}

function zoomSmoothly(factor, anchor = getViewportCenter()) {
  if (!camera.image) return;
  const isAnimating = Boolean(pendingZoom);
  pendingZoom = { factor: factor * (pendingZoom?.factor ?? 1), anchor };
  if (!isAnimating) animateZoom();
}

export function panViewer(stepsX, stepsY) {
  if (camera.image)
    panCamera((stepsX * canvas.clientWidth) / 4, (stepsY * canvas.clientHeight) / 4);
  requestPaint();
}

function showImage(image) {
  pendingZoom = null;
  fitCamera(image);
  showNote();
  requestPaint();
}

function followSelection({ isFromViewer }) {
  const { cell } = state;
  if (!isFromViewer)
    showImage(cell?.image ?? (state.listing.isLoading ? null : state.scope.images[0]));
  if (cell && !isFromViewer) {
    camera.scale = Math.max(cellScale, Math.min(getFitScale(cell.image), camera.scale));
    moveCamera(cell);
  }
  requestPaint();
}

export function setMarking(isEnabled) {
  getElement("mark").ariaPressed = String(isEnabled);
  getElement("mark-as").hidden = !isEnabled;
  canvas.classList.toggle("marking", isEnabled);
  showNote();
}

async function findNucleusAt(image, position) {
  const nearby = listVisibleCells(15).filter(
    (cell) => measureDistanceUm(image, cell, position) < 15,
  );
  await requestOutlines(nearby);
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  return nearby.find((cell) => {
    const [nucleus, distance] = [cell.outlines?.[1], measureDistanceUm(image, cell, position)];
    if (!nucleus) return distance <= TYPICAL_NUCLEUS_RADIUS_UM;
    return (
      distance <= run.matchDistanceUm + 0.1 ||
      context.isPointInPath(new Path2D(`M${nucleus.join(" ")}Z`), position.x, position.y)
    );
  });
}

async function markMissedCell(point) {
  const [{ image }, position] = [camera, convertToImage(point)];
  const [left, top, width, height] = getImageBox(image);
  if (!(
    position.x >= left &&
    position.x < left + width &&
    position.y >= top &&
    position.y < top + height
  ))
    return;
  if (!image.pixelSize)
    return showNote("This image has no pixel size, so a mark could not be used.");
  if (!isNucleusResolved(image, position)) {
    return showNote(
      run.server
        ? "Zoom in until the nucleus is visible."
        : "The nucleus is not visible here. Zoom in on a sharp patch, or use cytograde review.",
    );
  }
  setMarking(false);
  const existing = findMarkedCell(point, 5) ?? (await findNucleusAt(image, position));
  if (existing) {
    selectCell(existing, true);
    return showNote("This cell was already found. It is now selected, and its grade is unchanged.");
  }
  const isReusable = (cell) =>
    !cell.decisions && measureDistanceUm(image, cell, position) <= run.matchDistanceUm;
  image.extraCells = image.extraCells.filter((cell) => !isReusable(cell));
  const cell = createExtraCell(image, {
    x: roundPosition(position.x),
    y: roundPosition(position.y),
  });
  decideCells([cell], markChoices[getElement("mark-as").selectedIndex]);
  await showExtraCell(cell);
}

function handlePointerDown(event) {
  if (!camera.image || event.button) return;
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, getPosition(event));
  // A press becomes a click unless it moves or a second finger joins it.
  press =
    pointers.size === 1
      ? { ...getPosition(event), type: event.pointerType === "touch" ? "touch" : "mouse" }
      : null;
}

function handlePointerMove(event) {
  const [previous, current] = [pointers.get(event.pointerId), getPosition(event)];
  if (!previous || !camera.image) return;
  if (press && Math.hypot(current.x - press.x, current.y - press.y) <= DRAG_THRESHOLD[press.type])
    return;
  press = null;
  const other = [...pointers.values()].find((position) => position !== previous);
  pointers.set(event.pointerId, current);
  panCamera((previous.x - current.x) / pointers.size, (previous.y - current.y) / pointers.size);
  if (other) {
    const [before, after] = [previous, current].map(({ x, y }) =>
      Math.max(Math.hypot(x - other.x, y - other.y), 1),
    );
    zoomNow(after / before, { x: (current.x + other.x) / 2, y: (current.y + other.y) / 2 });
  }
  requestPaint();
}

function handlePointerUp(event) {
  const click = event.type === "pointerup" && camera.image && press;
  pointers.delete(event.pointerId);
  press = null;
  if (!click) return;
  if (isMarking()) return markMissedCell(click);
  const cell = findCellAt(click, MARK_RADIUS[click.type]);
  if (cell) selectCell(cell, true);
}

function handleMinimapClick({ offsetX, offsetY, target }) {
  const [left, top, width, height] = getImageBox(camera.image);
  moveCamera({
    x: left + (width * offsetX) / target.clientWidth,
    y: top + (height * offsetY) / target.clientHeight,
  });
  requestPaint();
}

function setBrightness(value) {
  getElement("brightness").value = value;
  document.body.style.setProperty(
    "--image-filter",
    Number(value) === 1 ? "none" : `brightness(${value})`,
  );
}

export function initializeViewer() {
  canvas.addEventListener("pointerdown", handlePointerDown);
  canvas.addEventListener("pointermove", handlePointerMove);
  canvas.addEventListener("pointerup", handlePointerUp);
  canvas.addEventListener("pointercancel", handlePointerUp);
  canvas.addEventListener("dblclick", (event) => zoomSmoothly(ZOOM_STEP ** 2, getPosition(event)));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    // A pinch on a touchpad arrives as small wheel steps with Ctrl.
    const rate = event.deltaMode ? 0.06 : event.ctrlKey ? 0.01 : 0.0025;
    zoomSmoothly(Math.exp(-Math.min(Math.max(event.deltaY * rate, -1), 1)), getPosition(event));
  });
  const clickHandlers = {
    "zoom-in": () => zoomSmoothly(ZOOM_STEP),
    "zoom-out": () => zoomSmoothly(1 / ZOOM_STEP),
    fit: () => showImage(camera.image),
    enlarge: () =>
      (getElement("enlarge").ariaPressed = String(document.body.classList.toggle("enlarged"))),
    mark: () => setMarking(!isMarking()),
    minimap: handleMinimapClick,
  };
  for (const [id, handler] of Object.entries(clickHandlers))
    getElement(id).addEventListener("click", handler);
  getElement("mark-as").append(
    ...markChoices.map((choice) => createElement("option", {}, formatChoice(choice))),
  );
  getElement("marks").addEventListener("change", requestPaint);
  getElement("outlines").addEventListener("change", () => publish("display"));
  getElement("brightness").addEventListener("input", (event) => setBrightness(event.target.value));
  getElement("brightness").addEventListener("dblclick", () => setBrightness(1));
  new ResizeObserver(requestPaint).observe(canvas);
  subscribe(["scope"], () => setMarking(false));
  subscribe(["selection"], followSelection);
  subscribe(["decisions", "display", "relink"], requestPaint);
}
