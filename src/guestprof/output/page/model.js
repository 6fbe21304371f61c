// The viewer's data, and sums over the samples that are selected. analysis/viewer_data.py describes
// the data. Its entries are the columns `tick`, `lane`, `thread`, `mode`, `path` and `weight`.

// A sample's mode is 0 in the kernel, 1 in user mode, and this if it is idle. The two after
// that are of a thread that is ready, and of one that is blocked.
const IDLE_MODE = 2;

class Model extends Paths {
  constructor(data) {
    super(data);
    this.ticks = this.tick.at(-1) + 1;
    this.unitTitle = this.unit === "nanoseconds" ? "Time" : "Count";
  }

  // Sums the samples that a view selects into `weights`, by path, and into `whole`. `everything`
  // has the others of this kind of time too, and `allTime` those of every kind.
  select({ from, to, off, thread: chosenThreads, time }) {
    const tickOf = (seconds, usual) => (seconds && +seconds >= 0 ? Math.round(seconds / this.tickSeconds) : usual);
    const first = Math.min(tickOf(from, 0), this.ticks - 1);
    const end = Math.min(Math.max(tickOf(to, this.ticks), first + 1), this.ticks);
    this.range = this.tickSeconds ? [first, end] : [0, this.ticks];
    this.isLaneOn = this.lanes.map((name) => !off.includes(name));
    const isAnyChosen = this.threads.some((name) => chosenThreads.includes(name));
    this.isThreadOn = this.threads.map((name) => !isAnyChosen || chosenThreads.includes(name));
    const isCounted = [0, 1, 2, 3, 4].map((mode) => (
      this.timeKind !== "wall" || time !== (mode > IDLE_MODE ? "cpu" : "waiting")
    ));
    const { tick, lane, thread, mode, path, weight, isLaneOn, isThreadOn, range: [least, beyond] } = this;
    const weights = new Float64Array(this.pathCount), threadWeights = new Float64Array(this.threads.length);
    let whole = 0, everything = 0, allTime = 0;
    for (let at = 0; at < tick.length; at++) {
      if (path[at] < 0) continue;
      allTime += weight[at];
      if (!isCounted[mode[at]]) continue;
      everything += weight[at];
      if (tick[at] < least || tick[at] >= beyond || !isLaneOn[lane[at]]) continue;
      threadWeights[thread[at]] += weight[at];
      if (!isThreadOn[thread[at]]) continue;
      weights[path[at]] += weight[at];
      whole += weight[at];
    }
    Object.assign(this, { weights, threadWeights, whole, everything, allTime });
  }

  // Returns each function's own and total weight. A sample counts once for a function, however
  // often that recurses.
  functionRows() {
    const rows = this.functions.map((name, id) => ({ id, name, own: 0, total: 0, lastPath: -1 }));
    this.weights.forEach((weight, path) => {
      if (!weight) return;
      const end = this.starts[path + 1];
      rows[this.steps[end - 1] >> FLAG_BITS].own += weight;
      for (let at = this.starts[path]; at < end; at++) {
        const row = rows[this.steps[at] >> FLAG_BITS];
        if (row.lastPath !== path) row.total += weight;
        row.lastPath = path;
      }
    });
    return rows.filter((row) => row.total);
  }

  // Returns a function's callers if `offset` is -1, and its callees if it is 1, with their weights.
  neighbours(id, offset) {
    const rows = new Map();
    this.weights.forEach((weight, path) => {
      const start = this.starts[path], end = this.starts[path + 1];
      for (let at = start; weight && at < end; at++) {
        if (this.steps[at] >> FLAG_BITS !== id || at + offset < start || at + offset >= end) continue;
        const other = this.steps[at + offset] >> FLAG_BITS;
        if (!rows.has(other)) rows.set(other, { id: other, total: 0, lastPath: -1 });
        const row = rows.get(other);
        if (row.lastPath !== path) row.total += weight;
        row.lastPath = path;
      }
    });
    return [...rows.values()];
  }

  // Returns the own weight of each source line that has any.
  lineRows() {
    const rows = this.lines.map(([id, file, line, text]) => ({ id, file, line, text, own: 0 }));
    this.weights.forEach((weight, path) => (rows[this.lineOfPath[path]].own += weight));
    return rows.filter((row) => row.own && row.line);
  }

  // Formats a weight for a table's cell.
  shortAmount(weight) {
    return this.unit === "nanoseconds" ? duration(weight / 1e9) : count(weight);
  }

  // Formats a weight with its unit, and with the time that it stands for if that is known.
  amount(weight) {
    if (this.unit === "nanoseconds") return this.shortAmount(weight);
    const time = this.secondsPerWeight ? `, ${duration(weight * this.secondsPerWeight)}` : "";
    return `${count(weight)} ${this.noun ?? (weight === 1 ? this.unit.slice(0, -1) : this.unit)}${time}`;
  }
}
