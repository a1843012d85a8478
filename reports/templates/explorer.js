// Ties a run's table of ops, its charts and the panel of the chosen op together.
/** A setting wraps within itself only if no line could hold it, and then after a dot or its sign. */
const unbroken = (text) =>
  text
    .split(/(\S+=\S+)/)
    .map((part, n) =>
      n % 2
        ? element("span", {}, ...part.split(/(?<=[a-z]\.|=)/).flatMap((piece) => [piece, element("wbr")]))
        : part,
    );

function describe(panel, run, place) {
  const op = run.ops[place];
  const fact = (title, ...lines) =>
    element("div", {}, element("dt", {}, title), ...lines.map((line) => element("dd", {}, line)));
  const link = (other) => {
    const button = element("button", { type: "button", className: "link" }, run.ops[other].ownName);
    button.dataset.op = other;
    return element("span", {}, button, " ");
  };
  const meter = ([unit, share, text]) =>
    element("span", { className: "meter" }, unit, element("i", { style: `width: ${100 * share}%` }), text);
  const { cause } = op;
  const hasRun = op.interval[1] > op.interval[0];
  const idle =
    op.leader !== place
      ? "It runs inside its group, which has the cycles."
      : hasRun
        ? "It holds nothing up."
        : "It takes no cycles.";
  one(".about", panel).replaceChildren(
    element("h3", {}, op.name, " ", element("span", {}, op.type)),
    element(
      "p",
      { className: "cause" },
      ...(cause
        ? [element("b", {}, `Why slow: ${cause.what}. `), ...unbroken(`${cause.why} ${cause.remedy}`)]
        : [idle]),
    ),
    element(
      "dl",
      {},
      ...(op.group ? [fact("Fused group", element("span", {}, ...op.group.map(link)))] : []),
      ...op.facts.map(([title, lines]) => fact(title, ...lines)),
      ...(op.units.length ? [fact("Units at work", ...op.units.map(meter))] : []),
    ),
  );
}

async function explore(root) {
  const run = JSON.parse(await unpacked(one(".data", root)));
  for (const [place, op] of Object.entries(run.ops)) op.leader = op.group?.[0] ?? Number(place);
  const [table, panel, search] = [
    tables.get(one(".ops table", root)),
    one(".chosen", root),
    one("[type=search]", root),
  ];
  const view = new View(root, run.cycles);
  const redraws = [];
  const panelOf = () =>
    run.rooflines.find(({ points }) => points.some(({ op }) => op === run.ops[run.chosen].leader));
  let redrawSmall;

  function choose(place, isZooming = false) {
    if (!(place in run.ops)) return;
    run.chosen = place;
    describe(panel, run, place);
    if (table.byId.get(place).hidden) find((search.value = ""));
    table.mark(place);
    const small = one(".roofline", panel);
    small.hidden = !panelOf();
    if (!small.hidden) (redrawSmall ??= roofline(small, run, panelOf, zoomTo, true))();
    redraws.forEach((redraw) => redraw());
    const [start, end] = run.ops[place].interval;
    if (isZooming && end > start) view.show(start - (end - start) / 4, end + (end - start) / 4);
    else view.move(0, 1);
  }
  const zoomTo = (place) => choose(place, true);

  const searched = new Map(
    table.rows.map((row) => [
      row,
      Array.from(row.querySelectorAll(":scope > :not(.n)"), (cell) => cell.textContent)
        .join(" ")
        .toLowerCase(),
    ]),
  );
  function find(text) {
    const words = text.toLowerCase().split(/\s+/);
    const count = table.filter((_, row) => words.every((word) => searched.get(row).includes(word)));
    one(".found", root).textContent = text ? `${grouped(count)} of ${grouped(table.rows.length)} ops` : "";
  }
  search.addEventListener("input", () => find(search.value));

  table.onChoose = (place) => {
    zoomTo(place);
    one("h3", panel).scrollIntoView({ block: "nearest" });
  };
  root.addEventListener("click", ({ target }) => {
    if (!target.dataset.op) return;
    const isOutside = !panel.contains(target);
    zoomTo(Number(target.dataset.op));
    if (isOutside) one(".explorer", root).scrollIntoView();
  });
  one(".to-op", root).addEventListener("click", () => zoomTo(run.chosen));

  if (run.slowest !== null) choose(run.slowest);
  timeline(root, run, view, choose);
  for (const node of all(".contents", root)) contents(node, run, view, choose);
  all(".rooflines .roofline", root).forEach((node, n) =>
    redraws.push(roofline(node, run, () => run.rooflines[n], zoomTo)),
  );
  const series = new Map(
    run.rooflines.flatMap(({ points }) => points.map((point) => [point.series, point.colour])),
  );
  one(".series", root)?.replaceChildren(...legendOf(series));
}

starts.push(async () => {
  for (const root of all(".run")) await explore(root);
});
