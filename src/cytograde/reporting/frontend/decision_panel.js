// The selected cell's title, and the controls that decide it.

import { decideCells, getEffectiveDecision, getOwnDecision } from "#decisions";
import { createElement, createName, getElement, setChildren } from "#dom";
import { createSymbol, getCellStyle, getGradeStyle } from "#figures";
import { decideSelection, getSelectedStack, isAtCursor, stepCell } from "#navigation";
import { requestPaint } from "#painting";
import {
  categoryChoices,
  findGrade,
  formatChoice,
  gradeChoices,
  isBlind,
  isSameChoice,
  REJECTION,
} from "#run";
import { state, subscribe } from "#state";

const DOUBLE_CLICK_MS = 600;
export const numberedChoices = [...gradeChoices, ...categoryChoices].slice(0, 9);
const choiceButtons = new Map();
let lastDecisionTime = -Infinity;

const createKeyHint = (key) => key && createElement("kbd", {}, key);

export function confirmSelection() {
  if (state.cell?.grade) decideSelection({ label: state.cell.grade.name, category: "" });
}

// A decision advances to the next cell, so the second click of a double click or tap is ignored.
function createDecisionButton(id, decide, key, ...content) {
  const onclick = (event) => {
    const mayBeRepeat = event.detail > 1 || event.pointerType === "touch";
    if (mayBeRepeat && event.timeStamp - lastDecisionTime < DOUBLE_CLICK_MS) return;
    lastDecisionTime = event.timeStamp;
    decide();
  };
  // Without focus on the button, a later Space or Enter cannot repeat it.
  const onmousedown = (event) => {
    event.preventDefault();
    document.activeElement.blur();
  };
  return createElement("button", { id, onclick, onmousedown }, content, " ", createKeyHint(key));
}

function createChoiceButton(
  choice,
  key = String(numberedChoices.indexOf(choice) + 1 || ""),
  text = formatChoice(choice),
) {
  const symbol =
    choice !== REJECTION &&
    !choice.category &&
    createSymbol(getGradeStyle(findGrade(choice.label)));
  choiceButtons.set(
    choice,
    createDecisionButton(undefined, () => decideSelection(choice), key, symbol, text),
  );
  return choiceButtons.get(choice);
}

function renderTitle(cell) {
  if (!cell)
    return setChildren(
      getElement("cell-title"),
      createElement("h2", { class: "muted" }, "No cell is selected"),
    );
  const decision = getEffectiveDecision(cell);
  const modelText =
    cell.grade &&
    (cell.category && cell.category !== cell.grade.name
      ? `${cell.grade.name} (${cell.category})`
      : cell.grade.name);
  const position = `${cell.id ? `#${cell.id} · ` : ""}x ${Math.round(cell.x)}, y ${Math.round(cell.y)}`;
  const canReturn = !isAtCursor() && state.listing.cells.length > 0;
  setChildren(
    getElement("cell-title"),
    createElement(
      "h2",
      {},
      createSymbol(getCellStyle(cell)),
      decision ? formatChoice(decision) : modelText || "Not decided",
    ),
    createElement(
      "span",
      { class: "muted" },
      decision ? modelText && `model: ${modelText}` : modelText && "by the model",
    ),
    canReturn &&
      createElement(
        "button",
        { id: "return", onclick: () => stepCell(0) },
        "Back to gallery ",
        createKeyHint("Esc"),
      ),
    createElement(
      "span",
      { class: "muted position" },
      state.scope.images.length > 1 && createName(cell.image.name),
      createElement("span", {}, position),
    ),
  );
}

function renderPanel() {
  const [{ cell }, stack] = [state, getSelectedStack()];
  const own = cell && getOwnDecision(cell);
  renderTitle(cell);
  for (const [choice, button] of choiceButtons) {
    Object.assign(button, { disabled: !cell, ariaPressed: String(isSameChoice(own, choice)) });
  }
  getElement("confirm").disabled = !cell?.grade;
  getElement("clear").disabled = !(state.isDecidingTogether ? stack.some(getOwnDecision) : own);
  Object.assign(getElement("comment"), {
    disabled: !cell,
    value: cell?.draftComment ?? own?.comment ?? "",
  });
  Object.assign(getElement("together"), {
    hidden: !stack,
    ariaPressed: String(state.isDecidingTogether),
  });
  setChildren(getElement("together"), `Decide all ${stack?.length} together `, createKeyHint("G"));
}

// A comment on an undecided cell waits for the decision.
function saveComment() {
  const { cell } = state;
  if (cell?.draftComment !== undefined && getOwnDecision(cell))
    decideCells([cell], getOwnDecision(cell));
}

export function initializeDecisionPanel() {
  const confirmButton = createDecisionButton("confirm", confirmSelection, "C", "Confirm");
  confirmButton.hidden = isBlind;
  setChildren(
    getElement("choices"),
    createElement(
      "div",
      {},
      confirmButton,
      gradeChoices.map((choice) => createChoiceButton(choice)),
      createChoiceButton(REJECTION, "X", "Not a cell"),
    ),
    categoryChoices.length &&
      createElement(
        "div",
        {},
        categoryChoices.map((choice) => createChoiceButton(choice)),
      ),
  );
  const comment = getElement("comment");
  comment.addEventListener("input", () => (state.cell.draftComment = comment.value));
  comment.addEventListener("blur", saveComment);
  comment.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !event.isComposing && comment.blur(),
  );
  getElement("clear").addEventListener("click", () => decideSelection(null));
  getElement("together").addEventListener("click", () => {
    state.isDecidingTogether = !state.isDecidingTogether && Boolean(getSelectedStack());
    renderPanel();
    requestPaint();
  });
  subscribe(["selection", "decisions"], renderPanel);
}
