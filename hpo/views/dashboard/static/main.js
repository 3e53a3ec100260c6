// Extends optuna-dashboard's pages, whose own script is served unmodified.
import {addImportanceCaption, patchHistoryClicks, selectInitialAxes} from "./charts.js";
import {addTrialDownloadLinks} from "./downloads.js";
import {addCloseButtons} from "./error_banner.js";
import {pollProgress} from "./progress.js";
import {interceptRequests} from "./requests.js";
import {renderStatusBar} from "./status_bar.js";
import {addStudyProgress, describeDeletion} from "./study_list.js";

const RENDER_INTERVAL_MS = 200;
const RENDERERS = [
  renderStatusBar,
  addStudyProgress,
  describeDeletion,
  addTrialDownloadLinks,
  addImportanceCaption,
  selectInitialAxes,
  addCloseButtons,
];

interceptRequests();
pollProgress();
addEventListener("pointerdown", patchHistoryClicks, {capture: true});
// Poll, because no event reports client-side navigation in every browser.
for (const render of RENDERERS) setInterval(render, RENDER_INTERVAL_MS);
