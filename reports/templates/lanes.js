// A lane of the timeline: its commands, the spans that were merged, and the stretches that repeat.
class Lane {
  constructor({ commands, merged, repeats, ...look }) {
    Object.assign(this, look);
    this.entries = [
      ...commands.map(([start, end, bytes]) => ({ start, end, busy: end - start, bytes, isCommand: true })),
      ...merged.map(([start, end, busy]) => ({ start, end, busy })),
      ...repeats.map(([start, end, busy, period]) => ({ start, end, busy, period })),
    ].sort((a, b) => a.start - b.start);
    this.before = [0];
    for (const { busy } of this.entries) this.before.push(this.before.at(-1) + busy);
  }

  endedBy(cycle) {
    return countWhile(this.entries, (entry) => entry.end <= cycle);
  }

  busyUntil(cycle) {
    const index = this.endedBy(cycle);
    const entry = this.entries[index];
    if (!entry || cycle <= entry.start) return this.before[index];
    const { start, end, busy, period } = entry;
    if (!period) return this.before[index] + (busy * (cycle - start)) / (end - start);
    const periods = Math.floor((cycle - start) / period);
    const each = this.before[index] - this.busyUntil(start - period);
    return (periods + 1) * each + this.busyUntil(cycle - (periods + 1) * period);
  }

  /** The entries that lie between two cycles, with every repeat spelt out. */
  *between(first, last) {
    for (let index = this.endedBy(first); this.entries[index]?.start < last; index++) {
      const { start, end, period } = this.entries[index];
      if (!period) {
        yield this.entries[index];
        continue;
      }
      const skipped = Math.floor(Math.max(0, first - start) / period);
      for (
        let shift = (skipped + 1) * period;
        start - period + shift < Math.min(end, last);
        shift += period
      ) {
        const [from, to] = [Math.max(first, start - period + shift), Math.min(last, end, start + shift)];
        for (const entry of this.between(from - shift, to - shift))
          yield { ...entry, start: entry.start + shift, end: entry.end + shift };
      }
    }
  }

  /** Those entries or, if they are more than `most`, that many columns with their busy cycles. */
  shown(first, last, most) {
    const found = [];
    for (const entry of this.between(first, last)) if (found.push(entry) > most) break;
    if (found.length <= most) return found;
    const edges = Array.from({ length: most + 1 }, (_, n) => first + ((last - first) * n) / most);
    const sums = edges.map((cycle) => this.busyUntil(cycle));
    return edges
      .slice(1)
      .map((end, n) => ({ start: edges[n], end, busy: sums[n + 1] - sums[n], isColumn: true }))
      .filter(({ busy }) => busy > 0);
  }
}
