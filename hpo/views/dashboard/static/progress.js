// Polls each study's progress, and formats it as `hpo status` does.
import {createElement, formatCount} from "./dom.js";

const POLL_INTERVAL_MS = 2000;
const IDLE_EXPLANATION = "No worker is running, and the search is not finished. hpo run resumes it.";

let progressByStudyId = {};

// Returns undefined for a plain Optuna study, and while the server does not answer.
export const getProgress = studyId => progressByStudyId[studyId];

export async function pollProgress() {
  if (!document.hidden) {
    const body = await fetch("/api/hpo/progress").then(response => response.json()).catch(() => ({}));
    progressByStudyId = body.studies ?? {};
  }
  setTimeout(pollProgress, POLL_INTERVAL_MS);
}

function formatDuration(seconds) {
  const total = Math.round(seconds);
  const pad = value => String(Math.floor(value)).padStart(2, "0");
  return `${Math.floor(total / 3600)}:${pad((total / 60) % 60)}:${pad(total % 60)}`;
}

export function createProgress({state, trials, total, workers, secondsLeft}) {
  const details = [
    `${trials.toLocaleString("en")} of ${formatCount(total, "trial")}`,
    formatCount(workers, "worker"),
  ];
  if (secondsLeft !== null) details.push(`${formatDuration(secondsLeft)} left`);
  if (state === "idle") details.push("hpo run resumes it");
  const title = state === "idle" ? IDLE_EXPLANATION : "";
  const badge = createElement("strong", {className: `hpo-state hpo-${state}`}, state);
  return createElement("span", {className: "hpo-progress", title}, badge, ` ${details.join(" · ")}`);
}
