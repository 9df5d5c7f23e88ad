// The selected cell's stack, decisions, flags and probabilities.

import { getEffectiveDecision, getSettlement, isDisputed, settleCell } from "#decisions";
import { createElement, getElement, setChildren } from "#dom";
import { createFigure, createSymbol, getGradeStyle } from "#figures";
import { formatPercent, formatTime } from "#format";
import { createMeasurementSection } from "#measurements";
import { getSelectedStack, selectCell } from "#navigation";
import { formatChoice, grades, gradesBySeverity, run } from "#run";
import { state, subscribe } from "#state";

const FLAG_DESCRIPTIONS = {
  border: "cut by the edge",
  overlapping: "crowded by another nucleus",
  out_of_focus: "out of focus",
  unfamiliar: "unlike the training cells",
};
const stackSection = createElement("section", { id: "stack-members" });
const decisionSection = createElement("section", { id: "decisions" });
const memberButtons = new Map();
let shownStack;

function renderStack() {
  const stack = getSelectedStack();
  if (stack !== shownStack) {
    shownStack = stack;
    memberButtons.clear();
    for (const cell of stack ?? []) {
      memberButtons.set(
        cell,
        createElement(
          "button",
          { title: `Cell ${cell.id}`, onclick: () => selectCell(cell) },
          createFigure(cell),
          createElement("span"),
        ),
      );
    }
    setChildren(stackSection, [...memberButtons.values()]);
  }
  for (const [cell, button] of memberButtons) {
    const decision = getEffectiveDecision(cell);
    button.ariaCurrent = cell === state.cell ? "true" : null;
    button.className = decision ? "decided" : "";
    button.lastChild.textContent = decision ? formatChoice(decision) : `#${cell.id}`;
  }
}

function describeDecision(decision) {
  const name = decision.author || decision.reviewer || "You";
  const qualifiers = [
    decision.isBlind && "blind",
    decision.labelSet !== run.labelSet && "with other classes",
    formatTime(decision.time),
  ];
  return createElement(
    "p",
    {},
    decision.isFinal ? `Settled by ${name}: ` : `${name}: `,
    createElement("b", {}, formatChoice(decision) || "hidden"),
    createElement("span", { class: "muted" }, ` ${qualifiers.filter(Boolean).join(", ")}`),
    decision.comment && ` “${decision.comment}”`,
  );
}

function createSettlementControls(cell) {
  if (getSettlement(cell))
    return createElement(
      "button",
      { onclick: () => settleCell(cell, null) },
      "Clear the settlement",
    );
  if (!isDisputed(cell)) return null;
  const usable = cell.decisions.filter((decision) => decision.labelSet === run.labelSet);
  const choices = new Map(usable.map((decision) => [formatChoice(decision), decision]));
  const buttons = [...choices].map(([name, choice]) => {
    const onclick = (event) => event.detail > 1 || settleCell(cell, choice);
    return createElement("button", { onclick }, `Settle as ${name}`);
  });
  return createElement("p", { class: "pair" }, buttons);
}

function renderDecisions() {
  const { cell } = state;
  setChildren(
    decisionSection,
    cell?.decisions && [cell.decisions.map(describeDecision), createSettlementControls(cell)],
  );
}

function createProbabilitySection(cell) {
  const probabilities = grades.map((_, index) => cell.getProbability(index));
  const rows = gradesBySeverity.map((grade) => {
    const probability = probabilities[grades.indexOf(grade)];
    const bar = createElement("i", {
      style: `width:${100 * probability}%;background:${grade.color}`,
    });
    const name = createElement("span", {}, createSymbol(getGradeStyle(grade)), grade.name);
    return createElement(
      "div",
      { class: "probability" },
      name,
      createElement("span", { class: "track" }, bar),
      formatPercent(probability),
    );
  });
  const isMostProbable = probabilities[grades.indexOf(cell.grade)] === Math.max(...probabilities);
  const explanation =
    "The grade is set by the model's thresholds, so it need not be the most probable one.";
  return createElement(
    "section",
    {},
    createElement("h3", {}, "The model's probabilities"),
    rows,
    !isMostProbable && createElement("p", { class: "small" }, explanation),
  );
}

function renderDetail() {
  const { cell } = state;
  renderStack();
  renderDecisions();
  const flags = run.flags
    .filter((_, bit) => cell?.flags & (1 << bit))
    .map((name) => FLAG_DESCRIPTIONS[name] ?? name.replaceAll("_", " "));
  setChildren(
    getElement("detail"),
    stackSection,
    decisionSection,
    flags.length &&
      createElement("p", { class: "warning" }, `⚑ Inspect it closely: ${flags.join("; ")}.`),
    cell?.grade && createProbabilitySection(cell),
    cell?.isDetected && createMeasurementSection(cell),
  );
}

export function initializeDetail() {
  subscribe(["selection"], renderDetail);
  subscribe(["decisions"], ({ images }) => {
    if (!images.length) return;
    renderStack();
    renderDecisions();
  });
}
