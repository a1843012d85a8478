// A sweep's points: filtered, on two axes of the reader's choice, with the front of those two named.
const MOST_CHIPS = 16;
const MOST_NAMES = 14;

/** The controls. Gives the test of whether the point at a position passes them all. */
function sweepFilters(form, { keys, measures, points }) {
  const tests = [];
  const labelled = (text, input) =>
    element("label", {}, ...(input.type === "checkbox" ? [input, text] : [text, input]));
  const group = (title, ...inputs) =>
    form.append(element("fieldset", { className: "controls" }, element("legend", {}, title), ...inputs));
  for (const { title, names, values } of keys.filter(({ names }) => names.length > 1)) {
    if (names.length <= MOST_CHIPS) {
      const ticks = names.map(() => element("input", { type: "checkbox", checked: true }));
      group(title, ...ticks.map((tick, n) => labelled(names[n], tick)));
      tests.push((at) => ticks[values[at]].checked);
    } else {
      const [first, last] = [0, names.length - 1].map((start) =>
        element("select", {}, ...names.map((name, n) => new Option(name, n, false, n === start))),
      );
      group(title, labelled("from", first), labelled("to", last));
      tests.push((at) => first.selectedIndex <= values[at] && values[at] <= last.selectedIndex);
    }
  }
  const bounds = Object.values(measures)
    .filter(({ sign, values }) => sign > 0 && new Set(values.filter((value) => value !== null)).size > 1)
    .map(({ title, values }) => {
      const most = element("input", { type: "number", step: "any", min: 0 });
      tests.push((at) => most.value === "" || (values[at] !== null && values[at] <= most.valueAsNumber));
      return labelled(title, most);
    });
  if (bounds.length) group("at most", ...bounds);
  const marks = [
    ["feasible", (point) => point.bottleneck !== null],
    ["within the limits", (point) => point.isWithin],
    ["Pareto", (point) => point.isPareto],
  ];
  group(
    "only",
    ...marks.map(([text, holds]) => {
      const tick = element("input", { type: "checkbox" });
      tests.push((at) => !tick.checked || holds(points[at]));
      return labelled(text, tick);
    }),
  );
  return (at) => tests.every((test) => test(at));
}

/** The positions that no other beats on both measures, in the order of the first. */
function frontOf(positions, x, y) {
  const [across, up] = [x, y].map(
    ({ sign, values }) =>
      (at) =>
        sign * values[at],
  );
  let least = Infinity;
  return positions
    .toSorted((a, b) => across(a) - across(b) || up(a) - up(b))
    .filter((at) => up(at) < least && ((least = up(at)), true));
}

/** An axis for a measure or a key, with `place(value)` in the units of its range. */
function scaleOf({ title, names, values, limit }, positions, isLog, pixels) {
  if (names) {
    const step = Math.ceil((names.length * pixels.each(names)) / pixels.all);
    const tickvals = names.map((_, n) => n).filter((n) => n % step === 0);
    const range = [-0.5, names.length - 0.5];
    return {
      range,
      place: (value) => value,
      layout: axis({
        range: [...range],
        tickvals,
        ticktext: tickvals.map((n) => plain(shortened(names[n], 9))),
        tickangle: 0,
        title: axisTitle(shortened(title, 44)),
      }),
    };
  }
  const found = [...positions.map((at) => values[at]), ...(limit === null ? [] : [limit])];
  const place = isLog && found.every((value) => value > 0) ? Math.log10 : (value) => value;
  const [least, most] = found.length
    ? [Math.min, Math.max].map((pick) => place(found.reduce((a, b) => pick(a, b))))
    : [0, 1];
  const margin = (most - least || Math.abs(most) || 1) * 0.08;
  const range = [least - margin, most + margin];
  const isLarge = found.some((value) => value >= 1e4);
  return {
    range,
    place,
    layout: axis({
      type: place === Math.log10 ? "log" : "linear",
      range: [...range],
      tickformat: isLarge ? "~s" : ",~g",
      tickangle: 0,
      nticks: 6,
      title: axisTitle(title),
    }),
  };
}

starts.push(async () => {
  const sweep = JSON.parse(await unpacked(one("#sweep-data")));
  const { points, places, keys } = sweep;
  const table = tables.get(one("#points"));
  const positionOf = new Map(places.map((place, at) => [place, at]));
  const passes = sweepFilters(one("#filters"), sweep);
  const units = [...new Set(points.map(({ bottleneck }) => bottleneck).filter(Boolean))];
  const bottleneck = {
    title: "bottleneck",
    names: units,
    values: points.map((point) => units.indexOf(point.bottleneck)),
  };
  const columns = [...Object.values(sweep.measures), ...keys, bottleneck];
  const [across, up, tint] = [
    ...sweep.axes.map((name) => sweep.measures[name]),
    keys.find(({ names }) => names.length > 1 && names.length <= sweep.colours.length) ?? bottleneck,
  ].map((first, n) => {
    const select = all("#axes select")[n];
    select?.append(
      ...columns.map((column) => new Option(column.title, column.title, false, column === first)),
    );
    return () => columns[select.selectedIndex];
  });
  const textOf = ({ names, values }, at) =>
    names?.[values[at]] ?? values[at].toLocaleString("en", { maximumSignificantDigits: 9 });
  let chosen;

  function marksOf(positions, column) {
    const isFew = column.names?.length <= sweep.colours.length;
    const shades = {
      color: positions.map((at) => column.values[at]),
      colorscale: "Viridis",
      showscale: true,
      colorbar: {
        thickness: 10,
        xpad: 4,
        outlinewidth: 0,
        tickformat: column.names ? "" : ".3~s",
        ...(column.names && {
          tickvals: [0, column.names.length - 1],
          ticktext: [column.names[0], column.names.at(-1)].map((name) => plain(shortened(name, 7))),
        }),
      },
    };
    one("#tints").replaceChildren(
      ...(isFew ? legendOf(column.names.map((name, n) => [name, sweep.colours[n]])) : []),
    );
    return isFew ? { color: positions.map((at) => colour(sweep.colours[column.values[at]])) } : shades;
  }

  function build(width) {
    const [x, y, isLog] = [across(), up(), one("#log").checked];
    const shown = points
      .map((_, at) => at)
      .filter(
        (at) =>
          points[at].bottleneck !== null && x.values[at] !== null && y.values[at] !== null && passes(at),
      );
    const marker = marksOf(shown.toReversed(), tint());
    const margin = { l: 74, r: marker.showscale ? 70 : 14, t: 10, b: 46 };
    const size = [width - margin.l - margin.r, 380];
    const tickWidth = (names) =>
      12 +
      CHARACTER_PX *
        Math.min(
          9,
          names.reduce((most, name) => Math.max(most, name.length), 0),
        );
    const scales = [
      scaleOf(x, shown, isLog, { all: size[0], each: tickWidth }),
      scaleOf(y, shown, isLog, { all: size[1], each: () => 18 }),
    ];
    const hasFront = !x.names && !y.names;
    const front = hasFront ? frontOf(shown, x, y) : shown.filter((at) => points[at].isPareto);
    const trace = (positions, more) => ({
      x: positions.map((at) => x.values[at]),
      y: positions.map((at) => y.values[at]),
      customdata: positions,
      mode: "markers",
      hoverinfo: "none",
      ...more,
    });
    const ring = (symbol, size) => ({
      marker: { symbol, size, color: colour("var(--ink)"), line: { width: 1.5 } },
    });
    const best = shown.filter((at) => points[at].isBest);
    const spread = front.filter(
      (_, n) => n % Math.ceil(front.length / MOST_NAMES) === 0 || n === front.length - 1,
    );
    const named = [...new Set([...shown.filter((at) => at === chosen), ...best, ...spread])];
    const placed = (at) => ({
      x: scales[0].place(x.values[at]),
      y: scales[1].place(y.values[at]),
      text: shortened(points[at].name, 32),
    });
    const dashed = { type: "line", line: { color: colour("var(--soft)"), dash: "dash", width: 1 } };
    const limits = [
      ...(Number.isFinite(x.limit)
        ? [{ ...dashed, x0: x.limit, x1: x.limit, yref: "paper", y0: 0, y1: 1 }]
        : []),
      ...(Number.isFinite(y.limit)
        ? [{ ...dashed, y0: y.limit, y1: y.limit, xref: "paper", x0: 0, x1: 1 }]
        : []),
    ];
    return {
      traces: [
        trace(hasFront ? front : [], {
          mode: "lines",
          line: { shape: "hv", color: colour("var(--soft)"), width: 1.5 },
          hoverinfo: "skip",
        }),
        trace(shown.toReversed(), {
          marker: {
            ...marker,
            size: shown.length > 500 ? 5 : 9,
            symbol: shown.toReversed().map((at) => (points[at].isWithin ? "circle" : "x")),
          },
        }),
        trace(best, ring("star-open", 22)),
        trace(
          shown.filter((at) => at === chosen && !points[at].isBest),
          ring("circle-open", 18),
        ),
      ],
      layout: {
        height: size[1] + margin.t + margin.b,
        margin,
        hovermode: "closest",
        uirevision: JSON.stringify([x.title, y.title, ...scales.map(({ range }) => range)]),
        xaxis: scales[0].layout,
        yaxis: scales[1].layout,
        shapes: limits,
        annotations: pointNames(
          named.map(placed),
          shown.map(placed),
          scales.map(({ range }) => range),
          size,
        ),
      },
    };
  }

  const node = one("#scatter");
  const redraw = node ? chart(node, build) : () => {};
  function choose(at) {
    chosen = at;
    one("#point h3").textContent = keys.map((key) => `${key.title} = ${textOf(key, at)}`).join(", ");
    one("#point p").textContent = points[at].infeasible;
    one("#point code").textContent = points[at].command;
    table.mark(places[at]);
    redraw();
  }
  if (node)
    onMarks(
      node,
      (at) => [
        points[at].name,
        ...[...new Set([across(), up(), ...keys, bottleneck])].map(
          (column) => `${column.title}: ${textOf(column, at)}`,
        ),
      ],
      choose,
    );
  table.onChoose = (place) => choose(positionOf.get(place));
  for (const button of all("[data-op]"))
    button.addEventListener(
      "click",
      () => (table.onChoose(Number(button.dataset.op)), one("#point").scrollIntoView({ block: "nearest" })),
    );
  one("#axes")?.addEventListener("input", redraw);
  one("#filters").addEventListener("input", () => {
    one("#found").textContent =
      `${grouped(table.filter((place) => passes(positionOf.get(place))))} of ${grouped(points.length)} points`;
    redraw();
  });
  one("#point button").addEventListener("click", () => {
    getSelection().selectAllChildren(one("#point code"));
    document.execCommand("copy"); // which, unlike the Clipboard API, needs no permission for a local file
  });
  choose(0);
});
