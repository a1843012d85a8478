// Charts on plotly.js, in the page's theme and at its width.
const FONT_PX = 12;
const CHARACTER_PX = 6.8;
const PRINT_WIDTH_PX = 680;
const isTouch = matchMedia("(pointer: coarse)").matches; // where a drag has to scroll the page

starts.push(async () =>
  document.head.append(element("script", { textContent: await unpacked(one("#plotly")) })),
);

/** Plotly reads a few HTML tags in every text, and TeX between dollar signs. */
const plain = (text) => text.replace(/[&<>$]/g, (mark) => `&#${mark.charCodeAt(0)};`);

const resolvedColours = new Map();
restyles.push(() => resolvedColours.clear());
/** A CSS colour as the theme has it now. */
function colour(css) {
  if (!resolvedColours.has(css)) {
    const probe = one("#tip");
    probe.style.outlineColor = css;
    resolvedColours.set(css, getComputedStyle(probe).outlineColor);
  }
  return resolvedColours.get(css);
}

const axis = (more) => ({
  gridcolor: colour("var(--rule)"),
  zeroline: false,
  ticklabelstandoff: 3,
  automargin: false,
  ...more,
});
const axisTitle = (text) => ({
  text: plain(text).replaceAll("\n", "<br>"),
  font: { size: FONT_PX },
  standoff: 8,
});

/** `build(width)` gives the traces and the layout. Gives the function that draws it again, which for
 * a chart out of sight waits until it comes near. */
function chart(node, build, config) {
  let drawnWidth;
  let [isNear, isStale] = [true, false];
  const redraw = () => (isStale = !isNear) || draw();
  function draw() {
    [drawnWidth, isStale] = [node.clientWidth, false];
    const width = isPrinting() ? Math.min(PRINT_WIDTH_PX, node.dataset.printWidth ?? Infinity) : drawnWidth;
    if (!width) return;
    const { traces, layout } = build(width);
    const look = {
      width,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { size: FONT_PX, color: colour("var(--ink)"), family: getComputedStyle(node).fontFamily },
      showlegend: false,
      dragmode: isTouch ? false : "zoom",
    };
    Plotly.react(
      node,
      traces,
      { ...look, ...layout },
      {
        displayModeBar: false,
        showTips: false,
        showAxisRangeEntryBoxes: false,
        doubleClick: "reset",
        ...config,
      },
    );
  }
  restyles.push(draw);
  new ResizeObserver(() => node.clientWidth !== drawnWidth && requestAnimationFrame(draw)).observe(node);
  new IntersectionObserver((changes) => (isNear = changes.at(-1).isIntersecting) && isStale && draw(), {
    rootMargin: "200px",
  }).observe(node);
  node.addEventListener("pointerleave", () => showTip());
  draw();
  return redraw;
}

/** For traces with `customdata` and `hoverinfo: "none"`: `lines(datum)` is the tip of a mark. */
function onMarks(node, lines, choose) {
  node.on("plotly_hover", ({ event, points }) => showTip(event, lines(points[0].customdata)));
  node.on("plotly_unhover", () => showTip());
  if (choose) node.on("plotly_click", ({ points }) => choose(points[0].customdata));
}

/** One trace of rectangles, each [left, right, bottom, top]. */
function boxes(rectangles, css, more) {
  const x = rectangles.flatMap(([left, right]) => [left, right, right, left, null]);
  const y = rectangles.flatMap(([, , bottom, top]) => [bottom, bottom, top, top, null]);
  return {
    x,
    y,
    mode: "none",
    fill: "toself",
    fillcolor: colour(css),
    line: { simplify: false },
    hoverinfo: "skip",
    ...more,
  };
}

/** One trace of texts, each [x, y, text]. */
function texts(entries, more) {
  const [x, y, text] = [0, 1, 2].map((n) => entries.map((entry) => entry[n]));
  return { x, y, text: text.map(plain), mode: "text", hoverinfo: "skip", ...more };
}

/** Annotations for points {x, y, text}, clear of each other and if possible of the `others`. The first
 * get the nearest places, and one on top of an earlier one gets none. The plot is `size` pixels large
 * and spans `ranges`. On a log axis, all of these are logarithms. */
function pointNames(points, others, ranges, size) {
  const pixelsOf = ({ x, y }) =>
    [x, y].map((value, n) => ((value - ranges[n][0]) / (ranges[n][1] - ranges[n][0])) * size[n]);
  const boxAround = ([x, y]) => [x - 5, x + 5, y - 5, y + 5];
  const isClearOf = (some) => (box) =>
    some.every((b) => box[0] > b[1] || box[1] < b[0] || box[2] > b[3] || box[3] < b[2]);
  const spots = points.map(pixelsOf);
  const [taken, marks] = [spots.map(boxAround), others.map(pixelsOf).map(boxAround)];
  const rises = [18, 36, 54, 72, 90, 108].flatMap((far) => [-far, far]);
  const line = { arrowhead: 0, arrowwidth: 1, arrowcolor: colour("var(--soft)"), standoff: 5 };
  return points.flatMap(({ x, y, text }, n) => {
    const [[left, up], wide] = [spots[n], text.length * CHARACTER_PX];
    if (spots.slice(0, n).some((other) => Math.hypot(other[0] - left, other[1] - up) < 4)) return [];
    const starts = [left + 10, left - 10 - wide].map((start) => Math.max(0, Math.min(size[0] - wide, start)));
    const places = rises.flatMap((rise) =>
      starts.map((start) => [start, start + wide, up + rise - 8, up + rise + 8]),
    );
    const free = places.filter((box) => box[2] >= 0 && box[3] <= size[1]).filter(isClearOf(taken));
    const box = free.find(isClearOf(marks)) ?? free[0];
    if (!box) return [];
    taken.push(box);
    return [
      {
        x,
        y,
        text: plain(text),
        ax: box[0] + wide / 2 - left,
        ay: up - box[2] - 8,
        bgcolor: colour("var(--veil)"),
        ...line,
      },
    ];
  });
}

function legendOf(entries) {
  return Array.from(entries, ([name, css]) => {
    const swatch = element("i");
    swatch.style.background = css;
    return element("li", {}, swatch, name);
  });
}
