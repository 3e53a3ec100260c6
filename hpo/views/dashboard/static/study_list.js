// Additions to the study list: each study's progress, and what deleting it would remove.
import {createElement, formatCount, updateAddition} from "./dom.js";
import {createProgress, getProgress} from "./progress.js";

export function addStudyProgress() {
  for (const link of document.querySelectorAll("a.MuiCardActionArea-root[href*='/studies/']")) {
    const progress = getProgress(link.pathname.match(/\d+$/)?.[0]);
    const content = link.querySelector(".MuiCardContent-root");
    if (content) updateAddition(content, "hpo-card-progress", progress ? [createProgress(progress)] : []);
  }
}

function createDeletionSummary({name, trials, data, workers}) {
  const workerText = workers
    ? `It has ${formatCount(workers, "live worker")}, which will stop.`
    : "It has no live workers.";
  return [
    createElement("p", {}, "Delete the study ", createElement("strong", {}, name), "?"),
    createElement("p", {}, data),
    createElement("p", {}, `This permanently removes its ${formatCount(trials, "trial")}, its stored ` +
      "copy of the data and any stack. Your data files are kept."),
    createElement("p", {}, workers ? createElement("strong", {}, workerText) : workerText),
  ];
}

// `style.css` hides the dialog's own question once this summary is there.
export function describeDeletion() {
  const content = document.querySelector("#delete-study-dialog-title + .MuiDialogContent-root");
  if (!content) return;
  const progress = getProgress(content.firstElementChild.textContent.match(/id=(\d+)/)?.[1]);
  updateAddition(content, "hpo-deletion", progress ? createDeletionSummary(progress) : []);
}
