// The timeline: a row for the ops, and one for each lane.
const ROW_PX = 24;
const MOST_OP_ROWS = 8;
const FIRST_CORES = 2;

/** In so many characters. A fused group never goes by its first op's name alone. */
function briefName({ name, ownName, group }, most) {
  const others = group ? ` +${group.length - 1}` : "";
  return name.length <= most ? name : shortened(ownName, most - others.length) + others;
}

const opLines = (op) => [
  op.name,
  `${op.type}: ${grouped(op.interval[1] - op.interval[0])} cycles`,
  ...(op.cause ? [op.cause.what] : []),
];

function timeline(root, run, view, choose) {
  const everyLane = run.lanes.map((lane) => new Lane(lane));
  const opRows = run.rows.map((places) => places.map((place) => ({ place, ...run.ops[place] })));
  const bandRows = opRows.slice(0, MOST_OP_ROWS);
  const everyCore = one(".every-core", root);
  const longest = Math.max(4, ...everyLane.map((lane) => Math.min(17, lane.name.length)));
  const margin = { l: Math.round(longest * CHARACTER_PX) + 4, r: 8, t: 4, b: 44 };
  let lanes, entries, pixelCycles;

  function bands(cyclesPerPixel) {
    const [shapes, names] = [{ "var(--op)": [], "var(--fused)": [] }, []];
    bandRows.forEach((ops, row) => {
      for (let n = countWhile(ops, (op) => op.interval[1] <= view.from); ops[n]?.interval[0] < view.to; n++) {
        const { interval, group, name, type } = ops[n];
        const [start, end] = [Math.max(view.from, interval[0]), Math.min(view.to, interval[1])];
        const [pixels, kind] = [(end - start) / cyclesPerPixel, shapes[group ? "var(--fused)" : "var(--op)"]];
        const last = kind.at(-1);
        if (pixels < 3 && last?.[2] === row + 0.1 && start - last[1] < cyclesPerPixel / 2) last[1] = end;
        else kind.push([start, end - (pixels >= 3) * cyclesPerPixel, row + 0.1, row + 0.9]);
        const room = Math.floor(pixels / CHARACTER_PX) - 1;
        const text =
          [`${name} (${type})`, name].find((whole) => whole.length <= room) ??
          (room >= 7 && briefName(ops[n], room));
        if (text) names.push([(start + end) / 2, row + 0.5, text]);
      }
    });
    return [...Object.entries(shapes).map(([css, found]) => boxes(found, css)), texts(names)];
  }

  function spans(cyclesPerPixel) {
    const [solid, pale] = [new Map(), new Map()];
    entries = lanes.map((lane) =>
      lane.shown(view.from, view.to, Math.ceil(view.length / cyclesPerPixel / 2)),
    );
    lanes.forEach((lane, n) => {
      const floor = bandRows.length + n + 0.9;
      for (const some of [solid, pale]) if (!some.has(lane.colour)) some.set(lane.colour, []);
      for (const { start, end, busy, isCommand } of entries[n]) {
        const gap = isCommand && end - start > 4 * cyclesPerPixel ? cyclesPerPixel : 0;
        const [left, right] = [Math.max(view.from, start), Math.min(view.to, end - gap)];
        const share = Math.min(1, busy / (end - start));
        solid.get(lane.colour).push([left, right, floor, floor - 0.8 * share]);
        const least = left + 1.5 * cyclesPerPixel; // so that a brief command can be found
        if (share < 0.999 || right < least)
          pale.get(lane.colour).push([left, Math.max(right, least), floor, floor - 0.8]);
      }
    });
    return [
      ...Array.from(pale, ([css, found]) => boxes(found, css, { opacity: 0.3 })),
      ...Array.from(solid, ([css, found]) => boxes(found, css)),
    ];
  }

  function build(cyclesPerPixel) {
    pixelCycles = cyclesPerPixel;
    lanes = everyLane.filter(({ core }) => everyCore?.checked !== false || core < FIRST_CORES);
    const names = [
      ...bandRows.map((_, n) => (n ? "" : "ops")),
      ...lanes.map((lane) => plain(shortened(lane.name, 17))),
    ];
    const rows = Math.max(1, names.length);
    const yaxis = axis({
      range: [rows, 0],
      fixedrange: true,
      showgrid: false,
      tickvals: names.map((_, n) => n + 0.5),
      ticktext: names,
    });
    const shapes = run.chosen === undefined ? [] : view.frame(run.ops[run.chosen].interval, cyclesPerPixel);
    return {
      traces: [...bands(cyclesPerPixel), ...spans(cyclesPerPixel)],
      layout: { height: rows * ROW_PX + margin.t + margin.b, yaxis, shapes },
    };
  }

  function opIn(ops, cycle) {
    const op = ops[countWhile(ops, ({ interval }) => interval[1] <= cycle)];
    return op?.interval[0] <= cycle ? op : undefined;
  }

  function spanLines({ start, end, busy, bytes, isCommand, isColumn }) {
    const when = `${grouped(start)} to ${grouped(end)}`;
    if (isCommand)
      return [`One command${bytes ? ` of ${sizeText(bytes)}` : ""}: ${grouped(busy)} cycles`, when];
    const share = `At work for ${Math.round(Math.min(100, (100 * busy) / (end - start)))}% of ${when}`;
    return [share, isColumn ? "Zoom in for more" : "The result keeps no more detail here"];
  }

  function at(cycle, down) {
    const row = Math.floor(down / ROW_PX);
    if (row in bandRows) {
      const op = opIn(bandRows[row], cycle);
      return op && { op: op.place, lines: opLines(op) };
    }
    const lane = lanes[row - bandRows.length];
    if (!lane) return null;
    const near = (slack) =>
      entries[row - bandRows.length].find(({ start, end }) => start - slack <= cycle && cycle < end + slack);
    const span = near(0) ?? near(2 * pixelCycles);
    const lines = [lane.name, ...(span ? spanLines(span) : ["Not at work"])];
    // The host and the fetches work ahead, and so for other ops than those that are running.
    const moment = span ? Math.max(span.start, Math.min(cycle, span.end - 1)) : cycle;
    const errand = lane.errands[countWhile(lane.errands, ([, end]) => end <= moment)];
    const served =
      errand?.[0] <= moment && errand[2] in run.ops ? { place: errand[2], ...run.ops[errand[2]] } : undefined;
    const running = opRows
      .map((ops) => opIn(ops, moment))
      .filter((op) => op && (lane.core === null || (op.cores?.includes(lane.core) ?? !op.isOnHost)));
    const named = (words) => (op) => `${words} ${op.name} (${op.type})`;
    if (served && lane.core === null) return { op: served.place, lines: [...lines, named("For")(served)] };
    const fetching = served ? [named("While it fetches for")(served)] : [];
    return {
      op: (running[0] ?? served)?.place,
      lines: [...lines, ...running.slice(0, 2).map(named("During")), ...fetching],
    };
  }

  const redraw = view.chart(one(".timeline", root), margin, build, at, choose);
  everyCore?.addEventListener("change", redraw);
}
