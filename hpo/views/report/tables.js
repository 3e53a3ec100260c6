// Searches, sorts and lays out the tables. `page.js` defines `tables` and `isPrinting`.
const MAX_ROWS = 500;
const MAX_PRINTED_ROWS = 30;
const MAX_UNBROKEN_TEXT_LENGTH = 12;
const NUMBER_PATTERN = /^[-+]?[\d.,-]+(e[-+]\d+)?%?$/; // or a date

// Marks which cells may wrap. If the table is still too wide for its card, each row becomes a block
// of labeled figures under its name, so that nothing is cut off or scrolls out of view.
function fitTable(table) {
  const headers = [...table.tHead.rows[0].cells].map(header => header.textContent);
  for (const cell of table.querySelectorAll("td:not([data-label])")) {
    const text = cell.textContent;
    cell.dataset.label = headers[cell.cellIndex];
    if (NUMBER_PATTERN.test(text)) cell.classList.add("number");
    else if (text.length > MAX_UNBROKEN_TEXT_LENGTH) cell.classList.add("long-text");
  }
  table.classList.remove("stacked");
  table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth + 1);
}

// A matrix that is too wide scrolls beside its row labels, by whole columns of equal width.
function fitMatrix(table) {
  const container = table.parentElement;
  container.removeAttribute("style");
  if (isPrinting() || table.offsetWidth <= container.clientWidth + 1) return;
  const getWidth = element => element.getBoundingClientRect().width;
  const [labelCell, ...cells] = table.rows[1].cells;
  const columnWidth = Math.ceil(Math.max(...cells.map(getWidth)));
  container.style.setProperty("--column-width", `${columnWidth}px`);
  const labelWidth = getWidth(labelCell);
  const visibleCount = Math.max(1, Math.floor((container.clientWidth - labelWidth) / columnWidth));
  container.style.maxWidth = `${labelWidth + visibleCount * columnWidth}px`;
  container.style.scrollPaddingLeft = `${labelWidth}px`;
}

function fitAllTables() {
  document.querySelectorAll(".card:not(.matrix) table").forEach(fitTable);
  document.querySelectorAll(".matrix table").forEach(fitMatrix);
}

const FORMATTERS = {
  text: value => value,
  number: value => value.toLocaleString("en", {
    maximumSignificantDigits: 4,
    maximumFractionDigits: 0,
    roundingPriority: "morePrecision",
  }),
  percent: value => `${(100 * value).toFixed(1)}%`,
};

// Removes accents and case, and unifies the separators of words, for searching.
const normalizeText = text =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_.-]+/g, " ").trim().toLowerCase();

// Returns the rows whose name has every word of `searchText`: exact matches first, then names that
// start with it, and then the others. Each group keeps its order.
function searchRows(rows, searchText) {
  const query = normalizeText(searchText);
  if (!query) return rows;
  const words = query.split(" ");
  const groups = [[], [], [], []];
  for (const row of rows) {
    const name = normalizeText(row[0]);
    if (!words.every(word => name.includes(word))) continue;
    groups[[row[0] === searchText.trim(), name === query, name.startsWith(query), true].indexOf(true)].push(row);
  }
  return groups.flat();
}

// Adds searching and sorting to the table in `card`, and returns the function that renders its rows.
function initTable(card) {
  const {formats, rows} = tables[card.id];
  const searchInput = card.querySelector("input");
  const headers = [...card.querySelectorAll("th")];

  function renderRows() {
    const matchingRows = searchRows(rows, searchInput.value);
    const visibleRows = matchingRows.slice(0, isPrinting() ? MAX_PRINTED_ROWS : MAX_ROWS);
    const body = document.createElement("tbody");
    for (const row of visibleRows) {
      const rowElement = body.insertRow();
      row.forEach((value, column) => {
        const cell = rowElement.insertCell();
        cell.textContent = value === null ? "-" : FORMATTERS[formats[column]](value);
        cell.className = headers[column].className;
      });
    }
    card.querySelector("tbody").replaceWith(body);
    fitTable(card.querySelector("table"));
    const [visibleCount, totalCount] = [visibleRows, rows].map(list => list.length.toLocaleString("en"));
    card.querySelector("output").value =
      visibleCount === totalCount ? "" : `Showing ${visibleCount} of ${totalCount}.`;
  }

  function sortRows(header, column) {
    const isText = formats[column] === "text";
    const isAscending = header.ariaSort ? header.ariaSort === "descending" : isText;
    const compare = isText ? new Intl.Collator("en", {numeric: true}).compare : (a, b) => a - b;
    rows.sort(({[column]: a}, {[column]: b}) => {
      // Missing values come last in both directions.
      if (a === null || b === null) return (a === null) - (b === null);
      return isAscending ? compare(a, b) : compare(b, a);
    });
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = isAscending ? "ascending" : "descending";
    renderRows();
  }

  headers.forEach((header, column) => header.addEventListener("click", () => sortRows(header, column)));
  searchInput.addEventListener("input", renderRows);
  renderRows();
  return renderRows;
}
