// The bar at the bottom of every page: a study's progress, its files, and notices.
import {createElement, parseLocation, updateChildren} from "./dom.js";
import {createDownloadLinks} from "./downloads.js";
import {createProgress, getProgress} from "./progress.js";
import {requestAllTrials, studyStatuses} from "./requests.js";

const readOnlyMessage = document.querySelector("meta[name=hpo-read-only]").content;
const progressContainer = createElement("div");
const noticeContainer = createElement("div");
const statusBar = createElement("div", {id: "hpo-notices"}, progressContainer, noticeContainer);
document.body.append(statusBar);

const createNotice = (...children) => createElement("span", {}, ...children);

function createSamplingNotice(studyId) {
  const {trials, oneIn} = studyStatuses.get(studyId);
  const onclick = () => requestAllTrials(studyId);
  return createNotice(
    `Study ${studyId} has ${trials.toLocaleString("en")} trials. `,
    `Shown here: the leading ones, and 1 in ${oneIn} of the rest. `,
    createElement("a", {href: location.href, onclick}, "Load all"),
  );
}

function createTrialNotices({studyId, pageName, trialNumbers}) {
  const status = studyStatuses.get(studyId);
  const notices = [];
  const unknownNumbers = trialNumbers.filter(number => number >= status?.trials);
  if (pageName === "trials" && unknownNumbers.length) {
    const text = `This study has no trial ${unknownNumbers.join(" or ")}.`;
    notices.push(createElement("strong", {role: "alert"}, text));
  }
  if (status?.foreign) {
    notices.push(createNotice(`Trials that no worker scored: ${status.foreign}. `,
      "The best trial, the importances and the maps leave them out."));
  }
  if (status?.scored && pageName === "analytics") {
    notices.push(createNotice("This contour draws each cell's last trial. History maps the best."));
  }
  return notices;
}

function createFileLinks(studyId) {
  const {hasResult, downloads} = getProgress(studyId);
  if (!hasResult) return [];
  const reportLink = createElement("a", {href: `/hpo/report/${studyId}`, target: "_blank"}, "Full report");
  if (downloads.length) return [...createDownloadLinks(studyId), reportLink];
  const title = "The study has no test set. Predict one with hpo export --test FILE.";
  return [createElement("span", {title}, "No test set to predict"), reportLink];
}

export function renderStatusBar() {
  const pageLocation = parseLocation();
  const {studyId} = pageLocation;
  const comparedIds = location.pathname.includes("compare") ? [...studyStatuses.keys()] : [];
  const sampledIds = (studyId ? [studyId] : comparedIds).filter(id => studyStatuses.get(id)?.oneIn > 1);
  const notices = [...sampledIds.map(createSamplingNotice), ...createTrialNotices(pageLocation)];
  const progress = getProgress(studyId);
  if (readOnlyMessage) {
    notices.push(createElement("span", {title: readOnlyMessage}, studyId ? "Read-only" : readOnlyMessage));
  }
  if (progress) notices.push(...createFileLinks(studyId));
  // The progress has its own container, so that its updates do not replace a link during a click.
  updateChildren(progressContainer, progress ? [createProgress(progress)] : []);
  updateChildren(noticeContainer, notices);
  document.body.style.paddingBottom = `${statusBar.offsetHeight}px`;
}
