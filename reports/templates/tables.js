// Tables that sort and filter. Only their first rows are laid out until a reader scrolls to more.
const byText = new Intl.Collator("en", { numeric: true }).compare;
const tables = new Map();

class Table {
  constructor(node) {
    this.node = node;
    this.box = node.parentElement;
    this.rows = Array.from(node.tBodies[0].rows);
    this.byId = new Map(this.rows.map((row) => [Number(row.dataset.id), row]));
    this.laidOut = this.step = Number(node.dataset.step);
    this.onChoose = null;
    for (const button of all("thead button", node))
      button.addEventListener("click", () => this.sortBy(button.parentElement));
    node.tBodies[0].addEventListener("click", (event) =>
      this.onChoose?.(Number(event.target.closest("tr").dataset.id)),
    );
    this.box.addEventListener("scroll", () => {
      const isNearEnd = this.box.scrollTop + 2 * this.box.clientHeight > this.box.scrollHeight;
      if (isNearEnd && this.laidOut < this.rows.length) this.layOut(this.laidOut + this.step);
    });
  }

  layOut(count) {
    this.laidOut = count;
    let shown = 0;
    for (const row of this.rows)
      row.classList.toggle("later", !row.hidden && shown++ >= count && row !== this.chosen);
    return shown;
  }

  sortBy(heading) {
    const isNumeric = heading.classList.contains("n");
    const was = heading.getAttribute("aria-sort");
    // The first click puts on top what a reader looks for: the costliest op, the best point.
    const isDescending = was ? was === "ascending" : isNumeric && !heading.classList.contains("least-first");
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    const entries = this.rows.map((row) => {
      const cell = row.cells[heading.cellIndex];
      const key = isNumeric ? cell?.dataset.value : cell?.colSpan === 1 && cell.textContent;
      return { row, key, isBlank: !key };
    });
    const compare = isNumeric ? (a, b) => a - b : byText;
    const sign = isDescending ? -1 : 1;
    entries.sort((a, b) => (a.isBlank || b.isBlank ? a.isBlank - b.isBlank : sign * compare(a.key, b.key)));
    this.rows = entries.map((entry) => entry.row);
    const body = this.node.tBodies[0];
    body.replaceChildren();
    this.layOut(this.step);
    for (const row of this.rows) body.append(row);
    this.box.scrollTop = 0;
  }

  /** Keep the rows for which `passes(id, row)`. Gives how many they are. */
  filter(passes) {
    for (const row of this.rows) row.hidden = !passes(Number(row.dataset.id), row);
    const shown = this.layOut(this.step);
    this.box.scrollTop = 0; // last, since it makes the browser lay out every row that shows
    return shown;
  }

  /** Mark a row, and scroll the table to it without moving the page. */
  mark(id) {
    this.chosen?.removeAttribute("aria-current");
    const row = (this.chosen = this.byId.get(id));
    if (!row) return;
    row.setAttribute("aria-current", "true");
    row.classList.remove("later");
    const [at, box] = [row.getBoundingClientRect(), this.box.getBoundingClientRect()];
    if (!row.hidden && (at.top < box.top + this.node.tHead.offsetHeight || at.bottom > box.bottom)) {
      this.box.scrollTop += at.top - box.top - box.height / 3;
    }
  }
}

starts.push(async () => {
  for (const node of all("table")) {
    const more = one("script", node.parentElement);
    // These rows were escaped by the same template as the others.
    if (more) node.tBodies[0].insertAdjacentHTML("beforeend", await unpacked(more));
    tables.set(node, new Table(node));
  }
});
