// Keyboard shortcuts. None acts while a key could mean something else.

import { confirmSelection, numberedChoices } from "#decision_panel";
import { createElement, createTable, getElement, openDialog } from "#dom";
import { decideSelection, isAtCursor, stepCell, undo } from "#navigation";
import { formatChoice, REJECTION } from "#run";
import { panViewer, setMarking } from "#viewer";
import { stepCase } from "#worklist";

const TEXT_ENTRY = "select, textarea, input:not([type=checkbox])";
const createClick = (id) => () => getElement(id).hidden || getElement(id).click();

function cancelMode() {
  setMarking(false);
  if (!isAtCursor()) stepCell(0);
}

// Each is [the keys as shown, their description, a handler by key, whether holding a key repeats it].
const SHORTCUTS = [
  ["C", "Confirm the model's grade", { c: confirmSelection }],
  ...numberedChoices.map((choice, index) => [
    `${index + 1}`,
    formatChoice(choice),
    { [index + 1]: () => decideSelection(choice) },
  ]),
  ["X", "Not a cell", { x: () => decideSelection(REJECTION) }],
  [
    "Delete",
    "Clear your decision",
    { delete: () => decideSelection(null), backspace: () => decideSelection(null) },
  ],
  ["G", "Decide all cells of the stack together", { g: createClick("together") }],
  ["Z", "Undo", { z: undo }],
  ["A", "Mark a missed cell", { a: createClick("mark") }],
  [
    "← →",
    "Previous or next cell",
    { arrowleft: () => stepCell(-1), arrowright: () => stepCell(1) },
    true,
  ],
  ["Esc", "Back to the gallery's cell", { escape: cancelMode }],
  ["[ ]", "Previous or next case", { "[": () => stepCase(-1), "]": () => stepCase(1) }],
  [
    "+ −",
    "Zoom",
    { "+": createClick("zoom-in"), "=": createClick("zoom-in"), "-": createClick("zoom-out") },
    true,
  ],
  [
    "Shift + arrows",
    "Pan",
    {
      "shift+arrowleft": () => panViewer(-1, 0),
      "shift+arrowright": () => panViewer(1, 0),
      "shift+arrowup": () => panViewer(0, -1),
      "shift+arrowdown": () => panViewer(0, 1),
    },
    true,
  ],
  ["F", "Fit the whole image", { f: createClick("fit") }],
  ["M", "Enlarge the viewer", { m: createClick("enlarge") }],
  ["O", "Show or hide the outlines", { o: createClick("outlines") }],
  ["H", "Show or hide the marks", { h: createClick("marks") }],
  ["P", "Case report", { p: createClick("open-report") }],
  ["E", "Export corrections.csv", { e: createClick("export") }],
  ["?", "This list", { "?": createClick("open-help") }],
];
const bindings = new Map(
  SHORTCUTS.flatMap(([, , handlers, repeats]) =>
    Object.entries(handlers).map(([key, run]) => [key, { run, repeats }]),
  ),
);

function hasForeignModifier(event, key) {
  if (key === "z" && !event.altKey) return event.shiftKey; // Ctrl+Z undoes, and Ctrl+Shift+Z does not
  if ("[]".includes(key) && event.altKey) return false; // many layouts type these with AltGr or Option
  return event.altKey || event.ctrlKey || event.metaKey;
}

function handleKey(event) {
  const name = event.key?.toLowerCase() ?? "";
  const key = event.shiftKey && name.startsWith("arrow") ? `shift+${name}` : name;
  // Holding a key would decide cells that nobody has looked at.
  if (event.repeat && key === "enter" && event.target.matches("button"))
    return event.preventDefault();
  const binding = bindings.get(key);
  if (!binding || getElement("dialog").open || hasForeignModifier(event, key)) return;
  if (event.target.matches(TEXT_ENTRY)) return key === "escape" && event.target.blur();
  event.preventDefault();
  if (binding.repeats || !event.repeat) binding.run();
}

export function initializeKeyboard() {
  addEventListener("keydown", handleKey);
  // After a choice by pointer, a list or slider gives up the focus, so that the shortcuts work again.
  let isUsingPointer = false;
  addEventListener("pointerdown", () => (isUsingPointer = true));
  addEventListener("keydown", () => (isUsingPointer = false));
  addEventListener(
    "change",
    ({ target }) => isUsingPointer && target.matches("select, [type=range]") && target.blur(),
  );
  getElement("open-help").addEventListener("click", () => {
    const table = createTable(
      ["Key", "Action"],
      SHORTCUTS.map(([keys, description]) => [keys, description]),
    );
    openDialog("help", [], createElement("h2", {}, "Keyboard shortcuts"), table);
  });
}
