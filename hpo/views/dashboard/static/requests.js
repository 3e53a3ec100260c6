// Intercepts the pages' API requests, to report their errors and to sample large studies.
import {parseLocation} from "./dom.js";
import {clearError, showError} from "./error_banner.js";

export const studyStatuses = new Map(); // by study id, the latest X-Study response header

const originalFetch = window.fetch;
// A page appends new trials to those that it has, so its sample is fixed when it loads.
const initialLocation = parseLocation();

const getLoadAllKey = studyId => `load all ${studyId}`;

// Disables the sampling of a study, from the next page load on.
export function requestAllTrials(studyId) {
  sessionStorage.setItem(getLoadAllKey(studyId), "yes");
}

// Like `fetch`, but a failure is also shown in the error banner.
export async function fetchAndReport(url, options = {}) {
  const method = options.method ?? "GET";
  const request = `${method} ${url.pathname}`;
  const isPolled = method === "GET" && url.pathname.startsWith("/api/");
  const response = await originalFetch(url, options).catch(error => {
    const message = "The dashboard does not answer. What this page shows may be out of date.";
    showError(request, message, {isPolled});
    throw error;
  });
  if (response.ok) {
    clearError(request);
  } else {
    const body = await response.clone().json().catch(() => ({}));
    showError(request, body.reason ?? response.statusText, {isPolled});
  }
  return response;
}

function addSamplingParameters(url, studyId) {
  const initialInterval = sessionStorage.getItem(getLoadAllKey(studyId)) ? 1 : "auto";
  url.searchParams.set("one_in", studyStatuses.get(studyId)?.oneIn ?? initialInterval);
  if (studyId === initialLocation.studyId && initialLocation.trialNumbers.length) {
    url.searchParams.set("include", initialLocation.trialNumbers.join());
  }
}

function recordStatus(studyId, status) {
  // A page requests only new trials, so it must reload if the study was replaced or lost trials.
  const previous = studyStatuses.get(studyId);
  if (previous && (previous.identity !== status.identity || previous.trials > status.trials)) {
    location.reload();
  }
  studyStatuses.set(studyId, status);
}

export function interceptRequests() {
  window.fetch = async (resource, options = {}) => {
    const url = new URL(resource.url ?? resource, location.href);
    if (!url.pathname.startsWith("/api/")) return originalFetch(resource, options);
    const isRead = (options.method ?? "GET") === "GET";
    const studyId = isRead && url.pathname.match(/^\/api\/studies\/(\d+)$/)?.[1];
    if (studyId) addSamplingParameters(url, studyId);
    const response = await fetchAndReport(url, options);
    if (studyId && response.ok) recordStatus(studyId, JSON.parse(response.headers.get("X-Study")));
    return response;
  };
}
