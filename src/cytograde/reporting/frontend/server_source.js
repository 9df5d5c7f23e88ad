// The data source of `cytograde review`. `file_source.js` has the same interface.

import { decodeCells, getBoxAround, RECORD_BYTES } from "#cells";
import { parseJson, serializeJson } from "#json";
import { run } from "#run";

const THUMBNAIL_SIDE = 256;
let linkVersion = 0; // changes the URLs of images that failed to load before relinking

function buildUrl(name, parameters = {}) {
  const token = new URLSearchParams(location.search).get("token");
  return `/api/${name}?${new URLSearchParams({ ...parameters, token, run: run.server.runId, linkVersion })}`;
}

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The review server does not respond. Start `cytograde review` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const readJson = async (response) => parseJson(await (await response).text());
const getJson = (name, parameters) => readJson(sendRequest(buildUrl(name, parameters)));
const postJson = (name, body) =>
  sendRequest(buildUrl(name), { method: "POST", body: serializeJson(body) });
const getIndices = (images) => images.map((image) => image.index);

export const serverSource = {
  async loadCells(images) {
    const buffer = await (await postJson("records", { images: getIndices(images) })).arrayBuffer();
    let offset = 0;
    for (const image of images) {
      if (!image.cells)
        decodeCells(image, new DataView(buffer, offset, image.recordCount * RECORD_BYTES));
      offset += image.recordCount * RECORD_BYTES;
    }
  },

  // Returns a function from a cell to its value, which is undefined if the source lacks it.
  async loadFeature(images, feature) {
    const values = new Float32Array(
      await (await postJson("column", { images: getIndices(images), feature })).arrayBuffer(),
    );
    const starts = new Map();
    images.reduce((start, image) => (starts.set(image, start), start + image.recordCount), 0);
    return (cell) => (cell.isDetected ? values[starts.get(cell.image) + cell.id - 1] : undefined);
  },

  loadMeasurements: (cell) =>
    getJson("measurements", { image: cell.image.index, cell_id: cell.id }),

  loadChromatin: (cell) => getJson("chromatin", { image: cell.image.index, cell_id: cell.id }),

  // Sets `outlines` to the cell's and the nucleus's polygons, or to [] if there are none.
  async loadOutlines(cells) {
    const requests = [...Map.groupBy(cells, (cell) => cell.image)].map(async ([image, members]) => {
      const outlines = await readJson(
        postJson("outlines", { image: image.index, cellIds: members.map((cell) => cell.id) }),
      );
      members.forEach((cell, index) => (cell.outlines = outlines[index]));
    });
    await Promise.all(requests);
  },

  getRegionUrl(image, [left, top, width, height], side) {
    return buildUrl("region", { image: image.index, left, top, width, height, side });
  },

  getThumbnail(cell) {
    const box = getBoxAround(cell.image, cell, run.thumbnailSizeUm);
    return { url: this.getRegionUrl(cell.image, box, THUMBNAIL_SIDE), box };
  },

  hasPicture: () => true,

  getOverviewUrl: (image) =>
    image.fingerprint ? buildUrl("overview", { image: image.index }) : null,

  readReview: () => getJson("review"),

  writeDecisions: (decisions) => postJson("decisions", { decisions }),

  writeNote: (note) => postJson("note", { note }),

  // The remaining methods exist only in this source.
  checkLocation: (image) => getJson("location", { image: image.index }),

  async relinkImages(location) {
    const [foundCount, missingCount] = await readJson(postJson("relink", { location }));
    linkVersion++;
    return { foundCount, missingCount };
  },

  importCorrections: (content, reviewer) => readJson(postJson("import", { content, reviewer })),

  loadAgreement: () => getJson("agreement"),
};
