// The timeline: a track for each vCPU or thread (a lane) and each counter, on which a range of
// ticks is picked.
class Timeline {
  constructor(model, view) {
    Object.assign(this, { model, view, tracks: [], switches: [] });
    if (model.phases.length) this.addTrack("phases", (...area) => this.paintPhases(...area), "thin");
    model.lanes.forEach((name, lane) => {
      const label = model.lanes.length > 1 ? this.laneSwitch(name, lane) : name;
      this.addTrack(label, (...area) => this.paintLane(lane, ...area));
    });
    for (const counter of model.counters) {
      this.addTrack(counter.name, (...area) => this.paintCounter(counter, ...area));
    }
    this.addTrack("", (...area) => this.paintAxis(...area), "thin");
    byId("from").step = byId("to").step = model.tickSeconds;
    // What was typed is kept. If the other end stands in its way, that moves out to the edge.
    const typed = (id, usual) => (byId(id).value ? byId(id).value / model.tickSeconds : usual);
    byId("from").onchange = () => {
      const from = typed("from", 0), [, to] = model.range;
      this.pick(from, from < to ? to : Infinity);
    };
    byId("to").onchange = () => {
      const to = typed("to", model.ticks), [from] = model.range;
      this.pick(from < to ? from : 0, to);
    };
    byId("whole-time").onclick = () => this.pick(0, model.ticks);
  }

  // Returns the button that turns a lane's samples on and off.
  laneSwitch(name, lane) {
    const onclick = () => this.view.toggle("off", name);
    return (this.switches[lane] = element("button", { title: `Count ${name} or not`, onclick }, name));
  }

  // Adds a canvas on which dragging picks a range. `paint` gets its context, width and height.
  addTrack(label, paint, className = "") {
    const canvas = element("canvas", { className, title: "Drag to pick a time range." });
    const tickAt = (event) => (event.offsetX / canvas.clientWidth) * this.model.ticks;
    canvas.onpointerdown = (down) => {
      const start = tickAt(down), left = down.offsetX;
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = (event) => this.paint([start, tickAt(event)].sort((a, b) => a - b));
      canvas.onpointerup = (event) => {
        canvas.onpointermove = canvas.onpointerup = null;
        const isDrag = Math.abs(event.offsetX - left) > 2;
        this.pick(...(isDrag ? [start, tickAt(event)] : this.phaseAt(start, canvas)));
      };
    };
    this.tracks.push({ canvas, paint });
    const heading = typeof label === "string" ? element("span", { title: label }, label) : label;
    byId("tracks").append(heading, canvas);
  }

  // Returns the range that a click picks: the phase that it is on, or else the present one.
  phaseAt(tick, canvas) {
    const spans = this.model.phases.map(([, ...ends]) => ends.map((s) => s / this.model.tickSeconds));
    const found = canvas === this.tracks[0].canvas && spans.find(([a, b]) => a <= tick && tick < b);
    return found || this.model.range;
  }

  // Selects the range between two ticks, which may come in either order. It is never empty.
  pick(one, other) {
    const { ticks } = this.model;
    const from = Math.min(Math.max(Math.round(Math.min(one, other)), 0), ticks - 1);
    const to = Math.min(Math.max(Math.round(Math.max(one, other)), from + 1), ticks);
    this.view.set({ from: from ? `${this.seconds(from)}` : "", to: to < ticks ? `${this.seconds(to)}` : "" });
    this.paint();
  }

  seconds = (tick) => +(tick * this.model.tickSeconds).toPrecision(10);
  xOf = (seconds, width) => (seconds / this.seconds(this.model.ticks)) * width;

  // Sums each lane's samples into columns, which are whole ticks and wide enough for a few samples.
  sumColumns() {
    const { tick, lane, thread, mode, path, weight, ticks, lanes, pathMatches, isThreadOn } = this.model;
    const most = Math.min(this.tracks[0].canvas.clientWidth / 3, this.model.samplesInLane / 4);
    this.ticksInColumn = Math.ceil(ticks / Math.max(most, 1));
    const column = () => ({ modes: [0, 0, 0, 0, 0], matched: 0, all: 0 });
    this.columns = lanes.map(() => Array.from({ length: Math.ceil(ticks / this.ticksInColumn) }, column));
    for (let at = 0; at < tick.length; at++) {
      const sums = this.columns[lane[at]][Math.floor(tick[at] / this.ticksInColumn)];
      if (!isThreadOn[thread[at]]) sums.modes[IDLE_MODE] += weight[at];
      else if (path[at] >= 0 && pathMatches[path[at]]) sums.matched += weight[at];
      else sums.modes[mode[at]] += weight[at];
      sums.all += weight[at];
    }
    this.fullestColumn = this.columns.flat().reduce((most, each) => Math.max(most, each.all), 0);
  }

  // Paints every track, and dims what lies outside `range`.
  paint(range = this.model.range) {
    ["from", "to"].forEach((id, end) => {
      const seconds = this.seconds(Math.round(range[end]));
      if (byId(id).value === "" || +byId(id).value !== seconds) byId(id).value = seconds;
    });
    this.switches.forEach((button, lane) => (button.ariaPressed = String(this.model.isLaneOn[lane])));
    for (const { canvas, paint } of this.tracks) {
      const [context, width, height] = clearCanvas(canvas);
      context.font = "11px system-ui, sans-serif";
      paint(context, width, height);
      const [left, right] = range.map((tick) => (tick / this.model.ticks) * width);
      Object.assign(context, { fillStyle: themeValue("--card"), globalAlpha: 0.7 });
      context.fillRect(0, 0, left, height);
      context.fillRect(right, 0, width, height);
      Object.assign(context, { fillStyle: themeValue("--accent"), globalAlpha: 1 });
      if (right - left < width) for (const x of [left, right - 1]) context.fillRect(x, 0, 1, height);
    }
  }

  // Paints a lane's columns. From the bottom, each has matches, kernel and user time, and a
  // thread's time ready and blocked. Idle is blank.
  paintLane(lane, context, width, height) {
    context.fillStyle = themeValue("--page");
    context.fillRect(0, 0, width, height);
    context.globalAlpha = this.model.isLaneOn[lane] ? 1 : 0.2;
    const size = (this.ticksInColumn / this.model.ticks) * width;
    const colours = ["match", "kernel", "user", "ready", "blocked"].map((kind) => colour(kind));
    this.columns[lane].forEach(({ modes, matched, all }, index) => {
      const left = Math.round(index * size), right = Math.round((index + 1) * size);
      // Once filters have taken samples away, a column's own sum is no longer its whole time.
      const full = this.model.isFiltered ? this.fullestColumn : all;
      let y = height;
      [matched, ...modes.filter((_, mode) => mode !== IDLE_MODE)].forEach((weight, part) => {
        const rise = weight && (height * weight) / full;
        context.fillStyle = colours[part];
        context.fillRect(left, (y -= rise), right - left, rise);
      });
    });
  }

  // Paints a counter's levels as a stepped line, labelled with its peak.
  paintCounter({ times, levels, peak }, context, width, height) {
    const top = levels.reduce((most, each) => Math.max(most, each), 0);
    const bottom = levels.reduce((least, each) => Math.min(least, each), 0);
    context.beginPath();
    levels.forEach((level, at) => {
      const y = height - 1 - ((height - 2) * (level - bottom)) / (top - bottom || 1);
      for (const time of times.slice(at, at + 2)) context.lineTo(this.xOf(time, width), y);
    });
    context.strokeStyle = themeValue("--accent");
    context.stroke();
    context.fillStyle = themeValue("--card");
    context.fillRect(0, height - 17, context.measureText(peak).width + 8, 14);
    context.fillStyle = themeValue("--faint");
    context.fillText(peak, 4, height - 10);
  }

  paintPhases(context, width, height) {
    for (const [name, start, end] of this.model.phases) {
      const left = this.xOf(start, width), size = this.xOf(end, width) - left;
      context.fillStyle = colour("label");
      context.fillRect(left, 0, Math.max(size - 1, 1), height);
      context.fillStyle = themeValue("--ink");
      if (context.measureText(name).width < size - 6) context.fillText(name, left + 3, height / 2);
    }
  }

  // Paints marks at round numbers of seconds, at least 90 pixels apart.
  paintAxis(context, width, height) {
    const end = this.seconds(this.model.ticks), least = (end * 90) / width;
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = [1, 2, 5, 10].map((digit) => digit * power).find((each) => each >= least);
    context.fillStyle = themeValue("--faint");
    for (let mark = 0; mark * gap < end; mark++) {
      const x = Math.round(this.xOf(mark * gap, width)), label = `${count(mark * gap)} s`;
      context.fillRect(x, 0, 1, 6);
      if (x + 4 + context.measureText(label).width < width) context.fillText(label, x + 4, height / 2);
    }
  }
}
