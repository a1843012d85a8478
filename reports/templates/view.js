// The stretch of a run that its charts over time show, and the ways to move it.
const LEAST_CYCLES = 20;
const MOVES = {
  in: [0.3, 0.7],
  out: [-0.75, 1.75],
  earlier: [-0.5, 0.5],
  later: [0.5, 1.5],
  whole: [-1e30, 1e30],
};
const KEYS = { "+": "in", "=": "in", "-": "out", ArrowLeft: "earlier", ArrowRight: "later", 0: "whole" };

class View {
  constructor(root, cycles) {
    [this.root, this.cycles, this.redraws] = [root, Math.max(1, cycles), []];
    for (const button of all("[data-move]", root))
      button.addEventListener("click", () => this.move(...MOVES[button.dataset.move]));
    this.show(0, this.cycles);
  }

  get length() {
    return this.to - this.from;
  }

  show(from, to) {
    const length = Math.min(this.cycles, Math.max(LEAST_CYCLES, to - from));
    this.from = Math.max(0, Math.min(this.cycles - length, (from + to - length) / 2));
    this.to = this.from + length;
    for (const text of all(".shown", this.root))
      text.textContent = `Cycles ${grouped(this.from)} to ${grouped(this.to)}`;
    this.redraws.forEach((redraw) => redraw());
  }

  /** To a stretch that is given in shares of the present one. */
  move(first, last) {
    this.show(this.from + first * this.length, this.from + last * this.length);
  }

  /** A chart over this stretch, with `margin` around its plot. `build(cycles a pixel)` gives its traces
   * and layout, and `at(cycle, pixels from the plot's top)` the tip's `lines` and the `op` there. */
  chart(node, margin, build, at, choose) {
    const plotWidth = (width) => width - margin.l - margin.r;
    const redraw = chart(
      node,
      (width) => {
        const { traces, layout } = build(this.length / plotWidth(width));
        const isBrief = this.to > 1e4 && this.length > this.to / 20;
        const ticks = {
          tickformat: isBrief ? "~s" : ",d",
          tickangle: 0,
          nticks: Math.max(2, Math.floor(plotWidth(width) / (isBrief ? 55 : 120))),
        };
        const xaxis = axis({
          range: [this.from, this.to],
          title: axisTitle("time (cycles)"),
          anchor: "free",
          position: 0,
          ...ticks,
        });
        return { traces, layout: { margin, hovermode: false, xaxis, ...layout } };
      },
      { doubleClick: false },
    );
    this.redraws.push(redraw);
    const shareAt = (event) =>
      (event.clientX - node.getBoundingClientRect().left - margin.l) / plotWidth(node.clientWidth);
    const under = (event) => {
      const [share, down] = [shareAt(event), event.clientY - node.getBoundingClientRect().top - margin.t];
      return share < 0 || share > 1 ? null : at(this.from + share * this.length, down);
    };
    node.addEventListener("pointermove", (event) => showTip(event, under(event)?.lines));
    node.addEventListener("pointerdown", () => node.focus({ preventScroll: true })); // which Plotly would prevent
    node.addEventListener("click", (event) => {
      const found = under(event);
      if (found?.op !== undefined) choose(found.op);
      showTip(event, found?.lines);
    });
    node.on(
      "plotly_relayout",
      (changes) =>
        "xaxis.range[0]" in changes && this.show(changes["xaxis.range[0]"], changes["xaxis.range[1]"]),
    );
    node.addEventListener(
      "keydown",
      (event) =>
        event.key in KEYS && !event.ctrlKey && !event.metaKey && this.move(...MOVES[KEYS[event.key]]),
    );
    node.addEventListener(
      "wheel",
      (event) => {
        if (!event.ctrlKey) return;
        event.preventDefault();
        const [share, scale] = [shareAt(event), 2 ** Math.max(-0.5, Math.min(0.5, event.deltaY / 100))];
        this.move(share * (1 - scale), share + (1 - share) * scale);
      },
      { passive: false },
    );
    return redraw;
  }

  /** A frame around an interval, never too thin to see. */
  frame([start, end], cyclesPerPixel) {
    if (end < this.from || start > this.to) return [];
    const [x0, x1] = [
      Math.max(this.from, start),
      Math.min(this.to, Math.max(end, start + 2 * cyclesPerPixel)),
    ];
    return [
      {
        type: "rect",
        yref: "paper",
        x0,
        x1,
        y0: 0,
        y1: 1,
        line: { color: colour("var(--link)"), width: 1.5 },
      },
    ];
  }
}
