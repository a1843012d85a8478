// What lies where in each on-chip memory, over time.
const PANEL_PX = { tiles: 80, tensors: 240 };
const TITLE_PX = 36;
const KINDS = { tiles: "tile buffers", kept: "tensor kept on chip", fetched: "fetched ahead" };

/** Gives each block its `level` on an axis up to `top`, with [level, address] `ticks`. Tensors lie at both
 * ends of a large memory, so a gap of over half of it shrinks to a `band`, or goes if it is at the end. */
function scaleOfMemory(blocks, capacity) {
  let [reached, gap] = [0, [0, 0]];
  for (const { address, bytes } of [
    ...blocks.toSorted((a, b) => a.address - b.address),
    { address: capacity, bytes: 0 },
  ]) {
    if (address - reached > gap[1] - gap[0]) gap = [reached, address];
    reached = Math.max(reached, address + bytes);
  }
  const used = Math.max(1, reached - (gap[1] - gap[0]));
  const cut = used < reached / 2 ? Math.max(0, gap[1] - gap[0] - (gap[1] < reached ? used / 8 : 0)) : 0;
  const levelOf = (address) => (address >= gap[1] ? address - cut : address);
  for (const block of blocks) block.level = levelOf(block.address);
  const top = Math.max(1, reached - cut);
  const isInside = cut > 0 && gap[1] < reached;
  const ticks = !cut ? [0, top / 2, top] : [0, isInside ? reached : gap[0]];
  const band = isInside && {
    low: gap[0],
    high: levelOf(gap[1]),
    text: `${sizeText(gap[1] - gap[0])} unused`,
  };
  return { top, band, ticks: ticks.map((address) => [levelOf(address), address]) };
}

function contents(node, run, view, choose) {
  const margin = { l: 66, r: 8, t: 0, b: 44 };
  let height = 0;
  const panels = run.memories.map((memory) => {
    const blocks = memory.blocks.map(([start, end, address, bytes, kind, op, tensor]) => ({
      start,
      end,
      address,
      bytes,
      kind,
      op,
      tensor,
    }));
    // A result without contents has only the bytes that were allocated.
    memory.levels.forEach(
      ([start, bytes], n) =>
        bytes && blocks.push({ start, end: memory.levels[n + 1]?.[0] ?? run.cycles, address: 0, bytes }),
    );
    const pixels = PANEL_PX[blocks.some(({ tensor }) => tensor) ? "tensors" : "tiles"];
    height += TITLE_PX + pixels;
    return { ...memory, blocks, pixels, floor: height, ...scaleOfMemory(blocks, memory.capacity) };
  });
  const kinds = new Set(panels.flatMap(({ blocks }) => blocks.map(({ kind }) => kind)));
  const colourOf = (kind) =>
    Object.hasOwn(KINDS, kind) ? run.contentColours[kind] : run.contentColours.tiles;
  const nameOf = (kind) => (Object.hasOwn(KINDS, kind) ? KINDS[kind] : "allocated");
  node.previousElementSibling.replaceChildren(
    ...legendOf(Array.from(kinds, (kind) => [nameOf(kind), colourOf(kind)])),
  );

  function traces({ blocks, top, band, pixels }, yaxis, cyclesPerPixel) {
    const [shapes, chosen, names] = [new Map(Array.from(kinds, (kind) => [kind, []])), [], []];
    for (const { start, end, level, bytes, kind, op, tensor } of blocks) {
      if (end <= view.from || start >= view.to) continue;
      const [left, right] = [Math.max(view.from, start), Math.min(view.to, end)];
      const [wide, tall] = [(right - left) / cyclesPerPixel, (bytes / top) * pixels];
      const box = [
        left,
        right - (kind && wide > 4 ? cyclesPerPixel : 0),
        level,
        level + bytes - (kind && tall > 4 ? top / pixels : 0),
      ];
      shapes.get(kind).push(box);
      if (op !== undefined && op === run.ops[run.chosen]?.leader) chosen.push(box);
      const [room, name] = [Math.floor(wide / CHARACTER_PX) - 1, tensor || run.ops[op]?.name];
      if (name && tall > FONT_PX + 2 && room >= Math.min(7, name.length))
        names.push([
          (left + right) / 2,
          level + bytes / 2,
          tensor ? shortened(name, room) : briefName(run.ops[op], room),
        ]);
    }
    const outline = {
      yaxis,
      mode: "lines",
      line: { color: colour("var(--ink)"), width: 1.5, simplify: false },
    };
    const cut = band
      ? [
          boxes([[view.from, view.to, band.low, band.high]], "var(--wash)", { yaxis }),
          texts([[(view.from + view.to) / 2, (band.low + band.high) / 2, band.text]], { yaxis }),
        ]
      : [];
    return [
      ...cut,
      ...Array.from(shapes, ([kind, found]) => boxes(found, colourOf(kind), { yaxis })),
      boxes(chosen, "transparent", outline),
      texts(names, { yaxis, textfont: { color: "#000" } }),
    ];
  }

  function build(cyclesPerPixel) {
    const layout = { height: height + margin.b, annotations: [] };
    panels.forEach(({ title, top, ticks, pixels, floor }, n) => {
      const [domain, tickvals] = [
        [1 - floor / height, 1 - (floor - pixels) / height],
        ticks.map(([level]) => level),
      ];
      const ticktext = ticks.map(([, bytes]) => sizeText(bytes).replace(/(\d\d+)\.\d+/, "$1"));
      layout[`yaxis${n ? n + 1 : ""}`] = axis({
        domain,
        range: [0, top],
        fixedrange: true,
        tickvals,
        ticktext,
      });
      layout.annotations.push({
        text: `<b>${plain(title)}</b>`,
        xref: "paper",
        yref: "paper",
        x: 0,
        xshift: -margin.l,
        y: domain[1],
        yshift: 7,
        xanchor: "left",
        yanchor: "bottom",
        showarrow: false,
      });
    });
    return {
      traces: panels.flatMap((panel, n) => traces(panel, `y${n ? n + 1 : ""}`, cyclesPerPixel)),
      layout,
    };
  }

  function at(cycle, down) {
    const panel = panels.find(({ floor }) => down < floor);
    const byte = (panel?.top * (panel?.floor - down)) / panel?.pixels;
    const block = panel?.blocks.find(
      ({ start, end, level, bytes }) =>
        start <= cycle && cycle < end && level <= byte && byte < level + bytes,
    );
    if (!block) return null;
    const op = run.ops[block.op];
    const what = `${sizeText(block.bytes)}, ${nameOf(block.kind)}${block.kind ? `, at ${grouped(block.address)}` : ""}`;
    const whose = op ? [`${block.tensor ? "First used by" : "For"} ${op.name}`] : [];
    return {
      op: op && block.op,
      lines: [
        ...(block.tensor ? [block.tensor] : []),
        what,
        ...whose,
        `${grouped(block.start)} to ${grouped(block.end)}`,
      ],
    };
  }

  view.chart(node, margin, build, at, choose);
}
