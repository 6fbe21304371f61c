// The viewer's data, and sums over the samples that are selected. analysis/viewer_data.py describes
// the data. A path is a distinct stack, root first, and paths arrive merged and sorted.

// A step is one frame of a path: a function's id, shifted left to make room for two flags.
const FLAG_BITS = 2, ALL_FLAGS = 3, IS_USER = 1, IS_INLINED = 2;
// A sample's mode is 0 in the kernel, 1 in user mode, and this if it is idle. The two after
// that are of a thread that is ready, and of one that is blocked.
const IDLE_MODE = 2;

// Returns whether a name stands for the host's work, as in analysis/host.py.
const isHostFrame = (name) => name.startsWith("[host:");

// Holds the data, the selection (a range of ticks, and the vCPUs that are on) and the search.
class Model {
  constructor(data) {
    Object.assign(this, data);
    // Each path is sent as the length that it shares with the one before, and the rest.
    this.starts = new Uint32Array(data.lengths.length + 1);
    data.lengths.forEach((length, path) => (this.starts[path + 1] = this.starts[path] + length));
    this.steps = new Uint32Array(this.starts.at(-1));
    let next = 0;
    data.shared.forEach((shared, path) => {
      const start = this.starts[path], before = this.starts[Math.max(path - 1, 0)];
      this.steps.copyWithin(start, before, before + shared);
      for (let at = start + shared; at < this.starts[path + 1]; at++) {
        this.steps[at] = data.newSteps[next++];
      }
    });
    this.ticks = data.entries.tick.at(-1) + 1;
    this.range = [0, this.ticks];
    this.hiddenLanes = new Set();
    this.search("");
    this.weighSelection();
  }

  // Returns whether a mode is of the kind of time that is shown: "cpu", "waiting" or "wall".
  isCounted(mode) {
    return this.time === "wall" || (this.time === "waiting") === mode > IDLE_MODE;
  }

  // Sums the selected samples into `weights`, by path, and into `whole`. `everything` has the
  // others of this kind of time too.
  weighSelection() {
    const { tick, lane, mode, path, weight } = this.entries, [from, to] = this.range;
    this.weights = new Float64Array(this.lengths.length);
    this.whole = this.everything = 0;
    for (let at = 0; at < tick.length; at++) {
      if (path[at] < 0 || !this.isCounted(mode[at])) continue;
      this.everything += weight[at];
      if (tick[at] < from || tick[at] >= to || this.hiddenLanes.has(lane[at])) continue;
      this.weights[path[at]] += weight[at];
      this.whole += weight[at];
    }
  }

  // Marks the functions and paths that match. Names are full of brackets, so the text is tried as
  // it stands before it is tried as a regular expression.
  search(text) {
    let test = (name) => text !== "" && name.includes(text);
    if (text && !this.functions.some(test)) {
      try {
        const pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
        test = (name) => pattern.test(name);
      } catch {} // The pattern is still being typed.
    }
    this.isSearching = text !== "";
    this.matches = Uint8Array.from(this.functions, test);
    this.pathMatches = new Uint8Array(this.lengths.length);
    for (let path = 0; text && path < this.lengths.length; path++) {
      this.pathMatches[path] = this.stepsOf(path).some((step) => this.matches[step >> FLAG_BITS]);
    }
  }

  stepsOf(path) {
    return this.steps.subarray(this.starts[path], this.starts[path + 1]);
  }

  matchedWeight() {
    return this.weights.reduce((sum, weight, path) => sum + weight * this.pathMatches[path], 0);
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

const count = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

// Formats seconds to three significant figures, in the unit that suits them.
function duration(seconds) {
  const units = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]];
  const [size, name] = units.find(([size]) => seconds >= 0.9995 * size) ?? units[0];
  return `${count(seconds >= 1000 ? Math.round(seconds) : +(seconds / size).toPrecision(3))} ${name}`;
}
