// Corrections to optuna-dashboard's charts.
import {parseLocation, updateAddition} from "./dom.js";
import {studyStatuses} from "./requests.js";

const ANALYTICS_CHART_IDS = ["plot-slice", "graph-contour", "graph-rank"];
const initializedInputs = new WeakSet();
const patchedEmitters = new WeakSet();

const getStudyStatus = () => studyStatuses.get(parseLocation().studyId);

export function addImportanceCaption() {
  const chart = document.getElementById("graph-hyperparameter-importances");
  if (chart) updateAddition(chart.parentElement, "hpo-caption", [getStudyStatus()?.importanceCaption ?? ""]);
}

// Selects an option as a browser's autofill does, through the select's hidden input.
function selectOption(input, value) {
  Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(input, value);
  input.dispatchEvent(new Event("input", {bubbles: true}));
}

function findAxisInputs(chart) {
  const fieldsets = chart?.closest(".MuiGrid-container")?.querySelectorAll("fieldset") ?? [];
  return [...fieldsets]
    .filter(fieldset => /^(x|y|Parameter):$/.test(fieldset.querySelector("legend")?.textContent))
    .map(fieldset => fieldset.querySelector("input.MuiSelect-nativeInput"));
}

// The plots open on the alphabetically first parameters, which many trials may lack.
export function selectInitialAxes() {
  const axes = getStudyStatus()?.axes ?? [];
  for (const chartId of ANALYTICS_CHART_IDS) {
    findAxisInputs(document.getElementById(chartId)).forEach((input, index) => {
      if (!input?.value || !axes[index] || initializedInputs.has(input)) return;
      initializedInputs.add(input);
      // The options of the slice plot have a prefix, as in "params:k".
      selectOption(input, input.value.replace(/\w+$/, axes[index]));
    });
  }
}

// The history's click handler expects two traces per study, and the trial's number as `x`. The
// chart has four groups of traces with one trace per study in each, and `x` may be a time.
function correctClickedPoint(chart, point) {
  const studyCount = chart.data.filter(trace => trace.name.startsWith("Unselected Trial of")).length;
  const trialNumber = point.text?.match(/"number": (\d+)/)?.[1];
  return {...point, curveNumber: 2 * (point.curveNumber % studyCount), x: trialNumber ?? point.x};
}

// Must run before each click, because Plotly replaces `emit` when it redraws a chart from scratch.
export function patchHistoryClicks() {
  const chart = document.getElementById("plot-history");
  const emit = chart?.emit;
  if (!emit || patchedEmitters.has(emit)) return;
  chart.emit = (name, event) => {
    if (name !== "plotly_click") return emit(name, event);
    return emit(name, {...event, points: event.points.map(point => correctClickedPoint(chart, point))});
  };
  patchedEmitters.add(chart.emit);
}
