// The viewer's position and zoom. `scale` is CSS pixels per µm.

import { getElement } from "#dom";

const MAX_SCALE = 16;
const NOMINAL_PIXEL_SIZE = [0.25, 0.25]; // for displaying an image that has none

export const canvas = getElement("map");
export const camera = { image: null, x: 0, y: 0, scale: 1 };

export const getPixelSize = (image) => image.pixelSize ?? NOMINAL_PIXEL_SIZE;
export const getImageBox = (image) => [...image.origin, ...image.size];
export const getViewportCenter = () => ({ x: canvas.clientWidth / 2, y: canvas.clientHeight / 2 });

// CSS pixels per image pixel, along each axis.
export const getZoom = () => getPixelSize(camera.image).map((length) => length * camera.scale);

export function getFitScale(image) {
  const lengthsUm = image.size.map((length, axis) => length * getPixelSize(image)[axis]);
  return 0.97 * Math.min(canvas.clientWidth / lengthsUm[0], canvas.clientHeight / lengthsUm[1]);
}

export function convertToImage({ x, y }) {
  const [[zoomX, zoomY], center] = [getZoom(), getViewportCenter()];
  return { x: camera.x + (x - center.x) / zoomX, y: camera.y + (y - center.y) / zoomY };
}

// Returns a function from a position in the image to one in the viewport.
export function createProjection() {
  const [[zoomX, zoomY], corner] = [getZoom(), convertToImage({ x: 0, y: 0 })];
  return ({ x, y }) => ({ x: (x - corner.x) * zoomX, y: (y - corner.y) * zoomY });
}

// The part of the image that is visible with the camera at `center`.
export function getVisibleBox(center = camera, marginUm = 0) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(
    (length, axis) => (length + 2 * marginUm * camera.scale) / getZoom()[axis],
  );
  return [center.x - width / 2, center.y - height / 2, width, height];
}

export function moveCamera({ x, y }) {
  const [left, top, width, height] = getImageBox(camera.image);
  camera.x = Math.min(Math.max(x, left), left + width);
  camera.y = Math.min(Math.max(y, top), top + height);
}

export function panCamera(deltaX, deltaY) {
  const [zoomX, zoomY] = getZoom();
  moveCamera({ x: camera.x + deltaX / zoomX, y: camera.y + deltaY / zoomY });
}

// The image point under `anchor`, a viewport position, stays where it is.
export function zoomCamera(factor, anchor) {
  const before = convertToImage(anchor);
  camera.scale = Math.min(
    Math.max(camera.scale * factor, getFitScale(camera.image) / 2),
    MAX_SCALE,
  );
  const after = convertToImage(anchor);
  moveCamera({ x: camera.x + before.x - after.x, y: camera.y + before.y - after.y });
}

export function fitCamera(image) {
  camera.image = image?.size[0] ? image : null;
  if (!camera.image) return;
  camera.scale = Math.min(getFitScale(image), MAX_SCALE);
  moveCamera({ x: image.origin[0] + image.size[0] / 2, y: image.origin[1] + image.size[1] / 2 });
}
