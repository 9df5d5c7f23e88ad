// The dialog that compares the reviewers and leads to their disagreements.

import { isDisputed, refreshReview } from "#decisions";
import { createElement, createName, createTable, getElement, openDialog } from "#dom";
import { showOnly } from "#filters";
import { formatCount, formatPlural } from "#format";
import { openScope } from "#navigation";
import { cases, isBlind, run } from "#run";
import { source } from "#source";

function describeComparison({ cellCount, agreementCount, kappa }) {
  if (!cellCount) return ["–", "–"];
  return [
    `${formatCount(agreementCount)} of ${formatCount(cellCount)}`,
    kappa === null ? "undefined" : kappa.toFixed(2),
  ];
}

function createDisagreementRows() {
  return cases.flatMap((scope) => {
    const count = scope.images.flatMap((image) => image.reviewedCells).filter(isDisputed).length;
    const onclick = () => {
      getElement("dialog").close();
      showOnly("disagreements");
      openScope(scope);
    };
    return count
      ? [
          [
            createName(scope.name),
            createElement("button", { onclick }, `Settle ${formatPlural(count, "cell")}`),
          ],
        ]
      : [];
  });
}

async function openAgreementDialog() {
  const [pairs] = await Promise.all([source.loadAgreement(), refreshReview()]);
  const rows = pairs.map((pair) => [
    pair.reviewers.join(" and "),
    ...describeComparison(pair.grades),
    ...describeComparison(pair.categories),
    formatCount(pair.blindCount),
  ]);
  const disagreements = createDisagreementRows();
  const content = [
    createTable(["Reviewers", "Same grade", "Kappa", "Same category", "Kappa", "Blind"], rows),
    createElement(
      "p",
      { class: "small" },
      "Cohen's unweighted kappa, on the cells of this run that both decided, before any settlement. Categories are compared where both chose one.",
    ),
    createElement("h3", {}, "Disagreements to settle"),
    disagreements.length
      ? createTable(["Case", ""], disagreements)
      : createElement("p", {}, "There are none."),
  ];
  const advice =
    "No cell has been decided by two reviewers. Start a second review with cytograde review OUT --reviewer NAME, and add --blind to hide the model's grades and yours.";
  openDialog(
    "agreement",
    [],
    createElement("h2", {}, "Agreement between reviewers"),
    rows.length ? content : createElement("p", {}, advice),
  );
}

export function initializeAgreement() {
  getElement("open-agreement").hidden = !run.server || isBlind;
  getElement("open-agreement").addEventListener("click", openAgreementDialog);
}
