// Changes of the scope, the listing and the selection, and the decisions that advance them.

import { decideCells, loadCells, undoLastChange } from "#decisions";
import { readFilterSettings } from "#filters";
import { buildListing } from "#listing";
import { publish, state } from "#state";

let latestRequest = 0;

export const getSelectedStack = () => state.listing.stacks.get(state.cell);
export const isAtCursor = () => state.listing.cells[state.cursor] === state.cell;

// `isFromViewer` leaves the camera and the gallery's position where they are.
export function selectCell(cell, isFromViewer = false) {
  const previousStack = getSelectedStack();
  state.cell = cell ?? null;
  state.isDecidingTogether &&= Boolean(previousStack) && getSelectedStack() === previousStack;
  const index = isFromViewer ? -1 : state.listing.cells.indexOf(cell);
  if (index >= 0) state.cursor = index;
  publish("selection", { isFromViewer });
}

// Rebuilds the listing. The cursor stays on `cell` if that is still listed, or else goes to `fallbackIndex`.
export async function refreshListing(cell = state.cell, fallbackIndex = 0, isFromViewer = false) {
  const [request, { scope }] = [++latestRequest, state];
  await loadCells(scope.images);
  const listing = await buildListing(scope, readFilterSettings());
  if (request !== latestRequest) return;
  const index = listing.cells.indexOf(cell);
  const cursor =
    index >= 0 ? index : Math.max(Math.min(fallbackIndex, listing.cells.length - 1), 0);
  Object.assign(state, { listing, cursor, isDecidingTogether: false });
  publish("listing");
  selectCell(listing.cells[cursor], isFromViewer);
}

export function openScope(scope, cell = null) {
  // No key can decide a cell of the previous scope while this one loads.
  Object.assign(state, {
    scope,
    cell: null,
    isDecidingTogether: false,
    listing: { sections: [], cells: [], stacks: new Map(), isLoading: true },
  });
  for (const event of ["scope", "listing", "selection"]) publish(event);
  return refreshListing(cell);
}

export function stepCell(step) {
  const { cells } = state.listing;
  if (cells.length) selectCell(cells[Math.min(Math.max(state.cursor + step, 0), cells.length - 1)]);
}

// Lists a cell that was just marked or restored, and selects it without moving the gallery.
export async function showExtraCell(cell) {
  await refreshListing(state.listing.cells[state.cursor], state.cursor, true);
  selectCell(cell, true);
}

// A null `choice` clears the decision.
export function decideSelection(choice) {
  const { cell, listing } = state;
  if (!cell) return;
  const cells = state.isDecidingTogether ? getSelectedStack() : [cell];
  decideCells(cells, choice);
  if (!cell.isDetected && !cell.decisions)
    refreshListing(listing.cells[state.cursor], state.cursor);
  else if (choice && isAtCursor()) stepCell(listing.cells.indexOf(cells.at(-1)) + 1 - state.cursor);
}

export async function undo() {
  const cell = undoLastChange();
  if (!cell) return;
  if (!state.scope.images.includes(cell.image))
    await openScope(
      cell.image.case.images.includes(cell.image) ? cell.image.case : cell.image.scope,
      cell,
    );
  else if (!cell.isDetected) await refreshListing(cell, state.cursor);
  if (cell.isDetected || cell.decisions) selectCell(cell);
}
