// Links that download a trial's predictions. An error appears in the banner, not in a saved file.
import {createElement, parseLocation, updateAddition} from "./dom.js";
import {getProgress} from "./progress.js";
import {fetchAndReport} from "./requests.js";

const pendingPaths = new Set();

async function downloadFile(path) {
  if (pendingPaths.has(path)) return;
  pendingPaths.add(path);
  try {
    const response = await fetchAndReport(new URL(path, location.origin));
    if (!response.ok) return;
    const encodedName = response.headers.get("Content-Disposition").split("''")[1];
    const href = URL.createObjectURL(await response.blob());
    createElement("a", {href, download: decodeURIComponent(encodedName)}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } finally {
    pendingPaths.delete(path);
  }
}

// Without `trialNumber`, the links are for the trial that is the best when they are clicked.
export function createDownloadLinks(studyId, trialNumber) {
  const isBest = trialNumber === undefined;
  return getProgress(studyId).downloads.map(name => {
    const href = `/hpo/download/${studyId}/${name}.csv${isBest ? "" : `?trial=${trialNumber}`}`;
    const subject = `${name} of ${isBest ? "the best trial" : `trial ${trialNumber}`}`;
    const onclick = event => {
      event.preventDefault();
      downloadFile(href).catch(console.warn);
    };
    const text = pendingPaths.has(href) ? `Writing ${subject}…` : `Download ${subject}`;
    return createElement("a", {href, onclick}, text);
  });
}

// Adds the links under the heading of each complete trial on the page "Trials (List)".
export function addTrialDownloadLinks() {
  const {studyId, pageName} = parseLocation();
  if (pageName !== "trials" || !getProgress(studyId)) return;
  for (const heading of document.querySelectorAll("main h4")) {
    const trialNumber = heading.textContent.match(/^Trial (\d+) /)?.[1];
    const chipRow = heading.nextElementSibling;
    if (!trialNumber || !chipRow) continue;
    const isComplete = chipRow.querySelector(".MuiChip-label")?.textContent === "Complete";
    updateAddition(chipRow, "hpo-downloads", isComplete ? createDownloadLinks(studyId, trialNumber) : []);
  }
}
