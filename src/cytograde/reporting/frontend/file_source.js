// The data source of report.html, which embeds a selection of the run's cells and pictures.

import * as storage from "#browser_storage";
import { decodeCells } from "#cells";
import { decodeBase64 } from "#format";
import { run } from "#run";

const MAX_CROP_MPP = 1.2; // a coarser overview does not show a nucleus well enough for a thumbnail

const createJpegUrl = (text) => `data:image/jpeg;base64,${text}`;

// The embedded measurements and, for some cells, a thumbnail with outlines and chromatin.
function getDetails(cell) {
  cell.image.detailsById ??= new Map(
    cell.image.details?.map((details) => [details.cellId, details]),
  );
  return cell.image.detailsById.get(cell.id);
}

function getValues(cell) {
  const details = getDetails(cell);
  return (
    details && (details.values ??= new Float32Array(decodeBase64(details.measurements).buffer))
  );
}

// A thumbnail's `box` is on the grid on which the image was analyzed.
function convertThumbnailBox({ origin, fileScale }, [left, top, side]) {
  return [
    origin[0] + left * fileScale[0],
    origin[1] + top * fileScale[1],
    side * fileScale[0],
    side * fileScale[1],
  ];
}

function decodeOutlines(cell) {
  const thumbnail = getDetails(cell)?.thumbnail;
  if (!thumbnail) return [];
  const [left, top, width, height] = convertThumbnailBox(cell.image, thumbnail.box);
  const convertPoint = (x, y) => [
    left + (x * width) / run.outlineUnits,
    top + (y * height) / run.outlineUnits,
  ];
  return thumbnail.outlines.map((values) =>
    Array.from({ length: values.length / 2 }, (_, index) =>
      convertPoint(values[2 * index], values[2 * index + 1]),
    ),
  );
}

export const fileSource = {
  async loadCells(images) {
    for (const image of images)
      decodeCells(image, new DataView(decodeBase64(image.encodedRecords).buffer));
  },

  loadFeature: async (_, feature) => (cell) => getValues(cell)?.[feature],

  async loadMeasurements(cell) {
    const values = getValues(cell);
    return values && { values, ranges: run.ranges[cell.image.rangesIndex] };
  },

  loadChromatin: async (cell) => getDetails(cell)?.thumbnail,

  async loadOutlines(cells) {
    for (const cell of cells) cell.outlines = decodeOutlines(cell);
  },

  getRegionUrl: null,

  // Returns null if the cell has no thumbnail of its own.
  getThumbnail(cell) {
    const thumbnail = getDetails(cell)?.thumbnail;
    return thumbnail
      ? { url: createJpegUrl(thumbnail.jpeg), box: convertThumbnailBox(cell.image, thumbnail.box) }
      : null;
  },

  hasPicture(cell) {
    const { size, pixelSize, overviewWidth } = cell.image;
    return (
      (size[0] * pixelSize[0]) / overviewWidth <= MAX_CROP_MPP ||
      Boolean(getDetails(cell)?.thumbnail)
    );
  },

  getOverviewUrl: (image) =>
    image.overview ? (image.overviewUrl ??= createJpegUrl(image.overview)) : null,

  readReview: async () => storage.readReview(),

  writeDecisions: async (decisions) => storage.writeDecisions(decisions),

  writeNote: async (note) => storage.writeNote(note),
};
