// The controls above the gallery.

import { createElement, getElement } from "#dom";
import { FILTERS, SORT_KEYS } from "#listing";
import { gradesBySeverity, isBlind } from "#run";

let isDescending = true;

export function readFilterSettings() {
  return {
    grade: gradesBySeverity[getElement("grade").selectedIndex - 1],
    filter: getElement("show").value,
    sortKey: SORT_KEYS[getElement("sort").selectedIndex],
    isDescending,
    minimum: getElement("minimum").valueAsNumber,
    maximum: getElement("maximum").valueAsNumber,
    isStacked: getElement("stack").checked,
  };
}

function clearLimits() {
  getElement("minimum").value = getElement("maximum").value = "";
  getElement("limits").hidden = getElement("sort").selectedIndex === 0;
}

export function showOnly(filter) {
  getElement("grade").selectedIndex = 0;
  getElement("show").value = filter;
  clearLimits();
}

export function initializeFilters(onChange) {
  const createOption = (name, title) => createElement("option", { title }, name);
  getElement("grade").append(
    createOption("all"),
    ...gradesBySeverity.map((grade) => createOption(grade.name)),
  );
  getElement("show").append(...[...FILTERS.keys()].map((name) => createOption(name)));
  getElement("sort").append(...SORT_KEYS.map((key) => createOption(key.name, key.description)));
  getElement("stack").parentElement.hidden = isBlind;
  getElement("sort").addEventListener("input", clearLimits);
  getElement("filters").addEventListener("input", (event) => onChange(event.target.id === "stack"));
  getElement("order").addEventListener("click", () => {
    isDescending = !isDescending;
    getElement("order").textContent = isDescending ? "↓" : "↑";
    onChange(false);
  });
}
