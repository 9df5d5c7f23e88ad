// Starts the page.

import { initializeAgreement } from "#agreement";
import { initializeCaseReport } from "#case_report";
import { initializeDecisionPanel } from "#decision_panel";
import { refreshReview, review, setReview } from "#decisions";
import { initializeDetail } from "#detail";
import { getElement, showNotice } from "#dom";
import { initializeExchange, showStorageNotices } from "#exchange";
import { initializeFilters, showOnly } from "#filters";
import { initializeGallery } from "#gallery";
import { initializeKeyboard } from "#keyboard";
import { openScope, refreshListing, undo } from "#navigation";
import { initializeRelinking } from "#relink";
import { isBlind, run } from "#run";
import { source } from "#source";
import { state } from "#state";
import { initializeViewer } from "#viewer";
import { getInitialScope, initializeWorklist } from "#worklist";

addEventListener("unhandledrejection", (event) => showNotice("error", event.reason.message));

initializeFilters((keepsSelection) => refreshListing(keepsSelection ? state.cell : null));
initializeWorklist();
initializeGallery();
initializeViewer();
initializeDecisionPanel();
initializeDetail();
initializeExchange();
initializeAgreement();
initializeCaseReport();
initializeKeyboard();
if (run.server) initializeRelinking();
getElement("undo").addEventListener("click", undo);

// Another tab or reviewer may have changed the decisions.
addEventListener("storage", () => {
  review.undoStack.length = 0;
  refreshReview();
});
if (run.server) addEventListener("focus", refreshReview);

setReview(run.server ? run : await source.readReview());
showStorageNotices();
if (isBlind && run.decisions.some((decision) => decision.reviewer !== run.reviewer))
  showOnly("reviewed by others");
await openScope(getInitialScope());
