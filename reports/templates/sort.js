"use strict";
const byText = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumeric = heading.classList.contains("n");
  const was = heading.getAttribute("aria-sort");
  // Numbers start with the largest, which is the one that a reader looks for.
  const isDescending = was ? was === "ascending" : isNumeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");

  const entries = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    const key = isNumeric ? cell?.dataset.value : cell?.textContent;
    return { row, key, isBlank: !key };
  });
  const compare = isNumeric ? (a, b) => a - b : byText;
  const sign = isDescending ? -1 : 1;
  entries.sort((a, b) => (a.isBlank || b.isBlank ? a.isBlank - b.isBlank : sign * compare(a.key, b.key)));
  body.replaceChildren(...entries.map((entry) => entry.row));
}

for (const button of document.querySelectorAll("thead button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
