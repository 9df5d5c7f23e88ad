// What the reviewer is looking at, and the events by which the panels follow it.

export const state = {
  scope: null,
  listing: { sections: [], cells: [], stacks: new Map() },
  cursor: 0, // the gallery's position in `listing.cells`
  cell: null, // the selected cell, which differs from the cursor's if it was picked in the viewer
  isDecidingTogether: false, // whether a decision applies to the selected cell's whole stack
};

const listeners = new Map();

// The events are "scope", "listing", "selection", "decisions", "display" and "relink".
export function subscribe(events, listener) {
  for (const event of events) listeners.set(event, [...(listeners.get(event) ?? []), listener]);
}

export function publish(event, detail = {}) {
  for (const listener of listeners.get(event) ?? []) listener(detail);
}
