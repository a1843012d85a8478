// A unit's roofline. `isSmall` is for the one beside the chosen op, which names that op alone.
const [MOST_NAMED, MOST_TRIED] = [7, 30];

function roofline(node, run, panelOf, choose, isSmall) {
  const spotsOf = new Map();
  function spots(panel) {
    if (!spotsOf.has(panel)) {
      const found = new Map();
      for (const point of panel.points.filter(({ op }) => op in run.ops)) {
        const key = `${point.x.toPrecision(3)} ${point.y.toPrecision(3)} ${point.series}`;
        if (found.has(key)) found.get(key).others++;
        else found.set(key, { ...point, others: 0 });
      }
      spotsOf.set(panel, Array.from(found.values()));
    }
    return spotsOf.get(panel);
  }

  const redraw = chart(node, (width) => {
    const panel = panelOf();
    const {
      xRange: [left, right],
      bandwidth,
    } = panel;
    const margin = { l: 62, r: 12, t: 8, b: 30 + 16 * panel.xTitle.split("\n").length };
    const [height, ranges] = [
      (isSmall ? 210 : 320) + margin.b,
      [panel.xRange.map(Math.log10), panel.yRange.map(Math.log10)],
    ];
    const line = { mode: "lines", line: { color: colour("var(--ink)"), width: 1.5 }, hoverinfo: "skip" };
    const roofs = panel.roofs.map(([peak]) => ({
      x: [left, peak / bandwidth, right],
      y: [left * bandwidth, peak, peak],
      ...line,
    }));
    const marks = (points, marker) => ({
      x: points.map(({ x }) => x),
      y: points.map(({ y }) => y),
      customdata: points,
      mode: "markers",
      hoverinfo: "none",
      cliponaxis: false,
      marker: { color: points.map((point) => colour(point.colour)), ...marker },
    });
    const chosen = panel.points.filter(({ op }) => op === run.ops[run.chosen]?.leader);
    const named = [...chosen, ...spots(panel).filter(({ op }) => !isSmall && op !== chosen[0]?.op)].slice(
      0,
      MOST_TRIED,
    );
    const nameOf = ({ op, others }) => briefName(run.ops[op], 24) + (others ? ` and ${others} alike` : "");
    const placed = (point) => ({ x: Math.log10(point.x), y: Math.log10(point.y), text: nameOf(point) });
    const names = pointNames(named.map(placed), spots(panel).map(placed), ranges, [
      width - margin.l - margin.r,
      height - margin.t - margin.b,
    ]).slice(0, MOST_NAMED);
    const formats = panel.roofs.map(([peak, text]) => ({
      x: ranges[0][1],
      y: Math.log10(peak),
      text: plain(text),
      xanchor: "right",
      yanchor: "bottom",
      showarrow: false,
    }));
    const scale = (n, title) =>
      axis({
        type: "log",
        range: [...ranges[n]],
        title: axisTitle(title),
        dtick: ranges[n][1] - ranges[n][0] > 2 ? 1 : "D2",
        tickformat: ranges[n][0] < 0 ? ",~g" : "~s",
        tickangle: 0,
      });
    const ring = { size: 13, line: { color: colour("var(--ink)"), width: 2.5 } };
    return {
      traces: [
        ...roofs,
        marks(spots(panel).toReversed(), { size: isSmall ? 6 : 8, opacity: 0.75 }),
        marks(chosen, ring),
      ],
      layout: {
        height,
        margin,
        hovermode: "closest",
        xaxis: scale(0, panel.xTitle),
        yaxis: scale(1, isSmall ? "per cycle" : panel.yTitle),
        annotations: [...names, ...(formats.length > 1 ? formats : [])],
      },
    };
  });
  const digits = (number) => (+number.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
  const lines = ({ op, x, y, hasTraffic, others }) => [
    ...opLines(run.ops[op]),
    `${digits(y)} a cycle; ${hasTraffic ? `${digits(x)} for each DRAM byte` : "no DRAM traffic"}`,
    ...(others ? [`${others} more on this spot`] : []),
  ];
  onMarks(node, lines, ({ op }) => choose(op));
  return redraw;
}
