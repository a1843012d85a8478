// Decoding against the context, with a line for each batch.
starts.push(async () => {
  const { panels, contexts } = JSON.parse(await unpacked(one("#curves-data")));
  all("#section-curves .chart").forEach((node, n) => {
    const { title, lines, asked } = panels[n];
    const marks = (points, more) => ({
      x: points.map(({ x }) => x),
      y: points.map(({ y }) => y),
      customdata: points,
      hoverinfo: "none",
      ...more,
    });
    chart(node, () => ({
      traces: [
        ...lines.map((line) =>
          marks(line.points, { mode: "lines+markers", line: { color: colour(line.colour) } }),
        ),
        marks([asked], {
          mode: "markers",
          marker: { symbol: "star", size: 14, color: colour("var(--ink)") },
        }),
      ],
      layout: {
        height: 300,
        margin: { l: 62, r: 20, t: 8, b: 46 },
        hovermode: "closest",
        xaxis: axis({
          type: "log",
          tickvals: contexts,
          ticktext: contexts.map(grouped),
          title: axisTitle("tokens in the cache"),
        }),
        yaxis: axis({ rangemode: "tozero", title: axisTitle(title) }),
      },
    }));
    onMarks(node, ({ tip }) => tip);
  });
  one("#section-curves .legend").replaceChildren(
    ...legendOf(panels[0].lines.map(({ name, colour }) => [name, colour])),
  );
});
