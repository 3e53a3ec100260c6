// Renders the report for a desktop, a phone or print. It follows `charts.js` and `tables.js`.
const readJson = id => JSON.parse(document.getElementById(id).textContent);
const figures = readJson("figures");
const tables = readJson("tables");
const chartElements = [...document.querySelectorAll("figure > div")];
const root = document.documentElement;
const isPrinting = () => root.classList.contains("printing");

const tableRenderers = [...document.querySelectorAll(".searchable")].map(initTable);

// Must be synchronous, because the browser prints as soon as the event handler returns.
function setPrintLayout(isEnabled) {
  root.classList.toggle("printing", isEnabled);
  for (const renderRows of tableRenderers) renderRows();
  fitAllTables();
  chartElements.forEach(renderChart);
}

// Chromium reports the screen medium once more after "beforeprint", so the events take precedence.
let isPrintEventActive = false;
function handlePrintEvent(event) {
  isPrintEventActive = event.type === "beforeprint";
  setPrintLayout(isPrintEventActive);
}
addEventListener("beforeprint", handlePrintEvent);
addEventListener("afterprint", handlePrintEvent);
matchMedia("print").addEventListener("change", ({matches}) => {
  if (!isPrintEventActive) setPrintLayout(matches);
});

// Yields to the event loop after each chart, so that the page stays responsive.
async function renderPage() {
  fitAllTables();
  for (const element of chartElements) {
    await renderChart(element);
    await new Promise(resolve => setTimeout(resolve));
  }
  document.body.dataset.drawn = "all";
}

let renderTimer;
function scheduleRendering() {
  delete document.body.dataset.drawn;
  clearTimeout(renderTimer);
  renderTimer = setTimeout(renderPage, 150);
}
addEventListener("resize", scheduleRendering);
darkMedia.addEventListener("change", scheduleRendering);
renderPage();
