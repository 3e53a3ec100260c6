// Renders a chart for the current width and theme. `page.js` defines `figures` and `isPrinting`.
const mobileMedia = matchMedia("(max-width: 800px), (pointer: coarse)");
const darkMedia = matchMedia("(prefers-color-scheme: dark)");
const DARK_BACKGROUND = "#1b232c";
// The dark theme's counterparts of the colors in `charts.py` and `maps.py`.
const DARK_COLORS = new Map([
  ["#24303c", "#dde4eb"],
  ["#5a6875", "#9fadba"],
  ["#9aa5b1", "#788694"],
  ["#c9d1d9", "#4a5765"],
  ["#e9edf1", "#2d3844"],
  ["#eef0f2", "#56616c"],
  ["#0072b2", "#2f93dc"],
]);

// Returns a copy of `value` with dark colors, in the attributes whose name contains "color".
function toDarkColors(value, isColor = false) {
  if (Array.isArray(value)) return value.map(item => toDarkColors(item, isColor));
  if (value === null || typeof value !== "object") return (isColor && DARK_COLORS.get(value)) || value;
  const entries = Object.entries(value);
  return Object.fromEntries(entries.map(([key, item]) => [key, toDarkColors(item, key.includes("color"))]));
}

function toDarkFigure(figure) {
  const {data, layout} = toDarkColors(figure);
  for (const axis of [layout.xaxis, layout.yaxis]) axis.zerolinecolor = DARK_COLORS.get("#5a6875");
  return {data, layout: {...layout, paper_bgcolor: DARK_BACKGROUND, plot_bgcolor: DARK_BACKGROUND}};
}

const supportsWebGl = Boolean(document.createElement("canvas").getContext("webgl"));
const layoutKeys = new Map(); // by chart element, the mode, theme and width of its last rendering

// A static chart ignores drags, so that a swipe scrolls the page. A 3D chart cannot be static, so
// its `flat` version replaces it.
function renderChart(element) {
  const isStatic = isPrinting() || mobileMedia.matches;
  const isDark = darkMedia.matches && !isPrinting();
  const width = element.clientWidth;
  const layoutKey = `${isStatic} ${isDark} ${width}`;
  if (layoutKeys.get(element) === layoutKey) return;
  layoutKeys.set(element, layoutKey);

  const figure = figures[element.id];
  const usesFlatFigure = figure.flat && (isStatic || !supportsWebGl);
  const copyFigure = isDark ? toDarkFigure : structuredClone;
  const {data, layout} = copyFigure(usesFlatFigure ? figure.flat : figure);
  if (isStatic) layout.dragmode = false;
  if (width < 420) layout.font.size = 11;
  element.style.height = `${layout.height}px`;
  const config = {
    displayModeBar: isStatic ? false : "hover",
    modeBarButtons: [["toImage", layout.scene ? "resetCameraDefault3d" : "autoScale2d"]],
    displaylogo: false,
    scrollZoom: false,
    doubleClick: "reset+autosize",
  };
  // An error in one chart must not prevent the others from rendering.
  return Plotly.newPlot(element, data, {...layout, width}, config).catch(console.error);
}
