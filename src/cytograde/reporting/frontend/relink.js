// The notice for an image that has moved, and the form that relinks it.

import { getElement, showNotice } from "#dom";
import { formatPlural } from "#format";
import { source } from "#source";
import { publish, state, subscribe } from "#state";

const RECHECK_MS = 5000;
let lastCheck = null;

const getShownImage = () => state.cell?.image ?? state.scope.images[0];

async function checkLocation() {
  const image = getShownImage();
  if (image === lastCheck?.image && performance.now() - lastCheck.time < RECHECK_MS) return;
  lastCheck = { image, time: performance.now() };
  const { isFound, path } =
    image.fingerprint || image.cellCount ? await source.checkLocation(image) : { isFound: true };
  if (image !== getShownImage()) return;
  const advice = image.fingerprint
    ? "Enter its new location to see it again."
    : "Run cytograde screen on it again.";
  getElement("relink-message").textContent = path
    ? `${image.name} has moved or changed. It was at ${path}. ${advice}`
    : `${image.name} was screened from an array, so it has no file. Its pictures are in report.html.`;
  getElement("relink").lastElementChild.hidden = !image.fingerprint || !path;
  getElement("relink").hidden = isFound;
}

async function relinkImages(event) {
  event.preventDefault();
  const location = getElement("location")
    .value.trim()
    .replace(/^"(.*)"$/, "$1"); // Windows quotes a copied path
  const { foundCount, missingCount } = await source.relinkImages(location);
  showNotice(
    "relink",
    `Found ${foundCount} of ${formatPlural(missingCount, "missing image")} there, by comparing the files' content.`,
  );
  lastCheck = null;
  publish("relink");
}

export function initializeRelinking() {
  getElement("relink").addEventListener("submit", relinkImages);
  subscribe(["selection", "relink"], () => state.listing.isLoading || checkLocation());
}
