// A track for each vCPU and each counter, on which a range of ticks is picked.
class Timeline {
  constructor(model, onChange) {
    Object.assign(this, { model, onChange, tracks: [] });
    byId("timeline").hidden = false;
    if (model.phases.length) this.add("phases", (...area) => this.paintPhases(...area), "thin");
    model.lanes.forEach((name, lane) => {
      const label = model.lanes.length > 1 ? this.laneSwitch(name, lane) : name;
      this.add(label, (...area) => this.paintLane(lane, ...area));
    });
    for (const counter of model.counters) {
      this.add(counter.name, (...area) => this.paintCounter(counter, ...area));
    }
    this.add("", (...area) => this.paintAxis(...area), "thin");
    for (const input of [byId("from"), byId("to")]) {
      input.step = model.tickSeconds;
      input.onchange = () => {
        const tick = (id, otherwise) => (byId(id).value ? byId(id).value / model.tickSeconds : otherwise);
        this.pick(tick("from", 0), tick("to", model.ticks));
      };
    }
    byId("whole-time").onclick = () => this.pick(0, model.ticks);
  }

  laneSwitch(name, lane) {
    const button = element("button", { ariaPressed: "true", title: "Count this vCPU or not" }, name);
    button.onclick = () => {
      if (!this.model.hiddenLanes.delete(lane)) this.model.hiddenLanes.add(lane);
      button.ariaPressed = String(!this.model.hiddenLanes.has(lane));
      this.onChange();
    };
    return button;
  }

  add(label, paint, className = "") {
    const canvas = element("canvas", { className });
    const tickAt = (event) => (event.offsetX / canvas.clientWidth) * this.model.ticks;
    canvas.onpointerdown = (down) => {
      const start = tickAt(down), left = down.offsetX;
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = (event) => this.paint([start, tickAt(event)].sort((a, b) => a - b));
      canvas.onpointerup = (event) => {
        canvas.onpointermove = canvas.onpointerup = null;
        if (Math.abs(event.offsetX - left) > 2) this.pick(start, tickAt(event));
        else this.pick(...this.phaseAt(start, canvas));
      };
    };
    this.tracks.push({ canvas, paint });
    const heading = typeof label === "string" ? element("span", { title: label }, label) : label;
    byId("tracks").append(heading, canvas);
  }

  // A click picks the phase that it is on. Anywhere else, it picks the whole.
  phaseAt(tick, canvas) {
    const spans = this.model.phases.map(([, ...ends]) => ends.map((s) => s / this.model.tickSeconds));
    const found = canvas === this.tracks[0].canvas && spans.find(([a, b]) => a <= tick && tick < b);
    return found || [0, this.model.ticks];
  }

  pick(one, other) {
    const { ticks } = this.model;
    const from = Math.min(Math.max(Math.round(Math.min(one, other)), 0), ticks - 1);
    this.model.range = [from, Math.min(Math.max(Math.round(Math.max(one, other)), from + 1), ticks)];
    this.onChange();
  }

  seconds = (tick) => +(tick * this.model.tickSeconds).toPrecision(10);
  xOf = (seconds, width) => (seconds / this.seconds(this.model.ticks)) * width;

  // Columns are whole ticks, and wide enough for a few samples each.
  tally() {
    const { entries: { tick, lane, mode, path, weight }, ticks, lanes, pathMatches } = this.model;
    const most = Math.min(this.tracks[0].canvas.clientWidth / 3, this.model.samplesInLane / 4);
    this.ticksInColumn = Math.ceil(ticks / Math.max(most, 1));
    const column = () => ({ modes: [0, 0, 0], matched: 0, all: 0 });
    this.columns = lanes.map(() => Array.from({ length: Math.ceil(ticks / this.ticksInColumn) }, column));
    for (let at = 0; at < tick.length; at++) {
      const sums = this.columns[lane[at]][Math.floor(tick[at] / this.ticksInColumn)];
      if (pathMatches[path[at]]) sums.matched += weight[at];
      else sums.modes[mode[at]] += weight[at];
      sums.all += weight[at];
    }
    this.fullest = this.columns.flat().reduce((most, each) => Math.max(most, each.all), 0);
  }

  paint(range = this.model.range) {
    [byId("from").value, byId("to").value] = range.map((tick) => this.seconds(Math.round(tick)));
    for (const { canvas, paint } of this.tracks) {
      const [pen, width, height] = cleared(canvas);
      pen.font = "11px system-ui, sans-serif";
      paint(pen, width, height);
      const [left, right] = range.map((tick) => (tick / this.model.ticks) * width);
      Object.assign(pen, { fillStyle: theme("--card"), globalAlpha: 0.7 });
      pen.fillRect(0, 0, left, height);
      pen.fillRect(right, 0, width, height);
      Object.assign(pen, { fillStyle: theme("--accent"), globalAlpha: 1 });
      if (right - left < width) for (const x of [left, right - 1]) pen.fillRect(x, 0, 1, height);
    }
  }

  paintLane(lane, pen, width, height) {
    pen.fillStyle = theme("--page");
    pen.fillRect(0, 0, width, height);
    pen.globalAlpha = this.model.hiddenLanes.has(lane) ? 0.2 : 1;
    const size = (this.ticksInColumn / this.model.ticks) * width;
    const colours = ["match", "kernel", "user"].map((kind) => colour(kind));
    this.columns[lane].forEach(({ modes, matched, all }, index) => {
      const left = Math.round(index * size), right = Math.round((index + 1) * size);
      // Once filters have taken samples away, a column's own sum is no longer its whole time.
      const full = this.model.isFiltered ? this.fullest : all;
      let y = height;
      [matched, ...modes.slice(0, IDLE)].forEach((weight, part) => {
        const rise = weight && (height * weight) / full;
        pen.fillStyle = colours[part];
        pen.fillRect(left, (y -= rise), right - left, rise);
      });
    });
  }

  paintCounter({ times, levels, peak }, pen, width, height) {
    const top = levels.reduce((most, each) => Math.max(most, each), 0);
    const bottom = levels.reduce((least, each) => Math.min(least, each), 0);
    pen.beginPath();
    levels.forEach((level, at) => {
      const y = height - 1 - ((height - 2) * (level - bottom)) / (top - bottom || 1);
      for (const time of times.slice(at, at + 2)) pen.lineTo(this.xOf(time, width), y);
    });
    pen.strokeStyle = theme("--accent");
    pen.stroke();
    pen.fillStyle = theme("--card");
    pen.fillRect(0, height - 17, pen.measureText(peak).width + 8, 14);
    pen.fillStyle = theme("--faint");
    pen.fillText(peak, 4, height - 10);
  }

  paintPhases(pen, width, height) {
    for (const [name, start, end] of this.model.phases) {
      const left = this.xOf(start, width), size = this.xOf(end, width) - left;
      pen.fillStyle = colour("label");
      pen.fillRect(left, 0, Math.max(size - 1, 1), height);
      pen.fillStyle = theme("--ink");
      if (pen.measureText(name).width < size - 6) pen.fillText(name, left + 3, height / 2);
    }
  }

  paintAxis(pen, width, height) {
    const end = this.seconds(this.model.ticks), least = (end * 90) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = [1, 2, 5, 10].map((digit) => digit * power).find((each) => each >= least);
    pen.fillStyle = theme("--faint");
    for (let mark = 0; mark * gap < end; mark++) {
      const x = Math.round(this.xOf(mark * gap, width)), label = `${count(mark * gap)} s`;
      pen.fillRect(x, 0, 1, 6);
      if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, height / 2);
    }
  }
}
