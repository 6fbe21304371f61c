// The flame graph, on a canvas. A box is a range of the sorted paths, so only what can be seen is
// ever visited. It has a function's `id`, a `depth`, a `parent`, and the places in `order` at which
// its range starts (`first`) and ends (`end`).

// These are in CSS pixels.
const ROW_HEIGHT = 18, NARROWEST_BOX = 0.4;
// This stands for the step after a path's last. Its id is -1, since a shorter path sorts first.
const PATH_ENDED = -1 << FLAG_BITS;
// Multiples of the golden ratio spread evenly, so functions with close ids get distant shades.
const GOLDEN_STEP = 0.618;
const HINT = "Click a frame to zoom. With the keyboard: arrows move, Enter zooms, Escape resets.";

// `onChoose` is called with a function's id when the user zooms in on one of its boxes.
class Graph {
  constructor(model, onChoose) {
    Object.assign(this, { model, onChoose, canvas: byId("graph"), scroller: byId("scroller") });
    const pointed = (event) => this.boxAt(event.offsetX, event.offsetY);
    this.canvas.onmousemove = (event) => this.point(pointed(event));
    this.canvas.onmouseleave = () => this.point(undefined);
    this.canvas.onclick = (event) => pointed(event) && this.zoom(pointed(event), true);
    this.scroller.onscroll = () => this.paint();
    this.scroller.onkeydown = (event) => this.onKey(event);
  }

  // Shows the whole graph, built from the roots or, if inverted, from the running functions.
  show(isInverted) {
    this.isInverted = isInverted;
    this.order = isInverted ? this.model.invertedOrder : this.model.lengths.map((_, path) => path);
    this.root = this.zoomed = { depth: 0, first: 0, end: this.order.length };
    this.updateWeights();
  }

  // Takes in a new selection. `sums` is a running total, so a box's weight is one subtraction. If
  // the zoomed box has no weight left, the graph zooms out until one has.
  updateWeights() {
    this.sums = new Float64Array(this.order.length + 1);
    this.order.forEach((path, at) => (this.sums[at + 1] = this.sums[at] + this.model.weights[path]));
    let box = this.zoomed;
    while (box.parent && !this.weight(box)) box = box.parent;
    this.zoom(box);
  }

  weight = (box) => this.sums[box.end] - this.sums[box.first];

  // Returns the step that follows `depth` in the path at this place of `order`.
  step(place, depth) {
    const { starts, steps, lengths } = this.model, path = this.order[place];
    if (depth >= lengths[path]) return PATH_ENDED;
    return steps[this.isInverted ? starts[path + 1] - 1 - depth : starts[path] + depth];
  }

  // Returns the boxes directly inside `parent` that weigh more than `leastWeight`.
  children(parent, leastWeight) {
    const found = [];
    for (let first = parent.first, end; first < parent.end; first = end) {
      const id = this.step(first, parent.depth) >> FLAG_BITS;
      end = bisect(first, parent.end, (place) => this.step(place, parent.depth) >> FLAG_BITS > id);
      const box = { id, depth: parent.depth + 1, first, end, parent };
      if (id >= 0 && this.weight(box) > leastWeight) found.push(box);
    }
    return found;
  }

  // Gives a box the full width. `isChoice` says that the user picked it.
  zoom(box, isChoice = false) {
    this.zoomed = box;
    this.pointed = isChoice ? box : undefined;
    byId("reset").hidden = !box.parent;
    this.layOut();
    if (isChoice && box.parent) this.onChoose(box.id);
  }

  // Lists the boxes to paint: the zoomed one, those inside it that are wide enough, and its
  // parents.
  layOut() {
    const width = this.scroller.clientWidth, whole = this.weight(this.zoomed);
    this.boxes = [this.zoomed];
    for (const box of this.boxes) {
      for (const child of this.children(box, (whole * NARROWEST_BOX) / width)) this.boxes.push(child);
    }
    const rows = this.boxes.at(-1).depth + 1;
    for (let box = this.zoomed.parent; box; box = box.parent) this.boxes.push(box);
    // The graph keeps its height while zoomed, so that the page does not jump under the pointer.
    this.rows = this.zoomed.parent ? Math.max(rows, this.rows) : rows;
    byId("extent").style.height = `${this.rows * ROW_HEIGHT}px`;
    this.canvas.style.height = "0";
    this.canvas.style.height = `${this.scroller.clientHeight}px`;
    this.scrollIntoView(this.zoomed);
    this.showStatus();
    this.paint();
  }

  top = (box) => ROW_HEIGHT * (this.isInverted ? box.depth : this.rows - 1 - box.depth);

  scrollIntoView(box) {
    const { scrollTop, clientHeight } = this.scroller, top = this.top(box);
    this.scroller.scrollTop = Math.min(Math.max(scrollTop, top + ROW_HEIGHT - clientHeight), top);
  }

  // Returns a box's left edge, top edge and width on the canvas.
  rectangle(box) {
    const width = this.canvas.clientWidth, y = this.top(box) - this.scroller.scrollTop;
    if (box.depth <= this.zoomed.depth) return [0, y, width];
    const scale = width / this.weight(this.zoomed);
    return [(this.sums[box.first] - this.sums[this.zoomed.first]) * scale, y, this.weight(box) * scale];
  }

  boxAt(left, top) {
    return this.boxes.find((box) => {
      const [x, y, width] = this.rectangle(box);
      return y <= top && top < y + ROW_HEIGHT && x <= left && left < x + width;
    });
  }

  name = (box) => (box.parent ? this.model.functions[box.id] : "all");

  // Returns a box's flags. It may hold both calls and inlined copies, so its middle sample decides.
  flags(box) {
    const middle = this.sums[box.first] + this.weight(box) / 2;
    const place = bisect(box.first, box.end - 1, (at) => this.sums[at + 1] >= middle);
    return box.parent ? this.step(place, box.depth - 1) & ALL_FLAGS : 0;
  }

  paint() {
    const [context, , height] = clearCanvas(this.canvas), ink = themeValue("--ink"), font = `12px ${themeValue("--mono")}`;
    context.font = font;
    const letterWidth = context.measureText("m").width;
    for (const box of this.boxes) {
      const [x, y, width] = this.rectangle(box);
      if (y < -ROW_HEIGHT || y > height) continue;
      const name = this.name(box), flags = this.flags(box);
      let kind = flags & IS_USER ? "user" : "kernel";
      if (!box.parent || /^\[.*\]$/.test(name)) kind = "label";
      if (isHostFrame(name)) kind = "host";
      if (name === "[ready]" || name === "[blocked]") kind = name.slice(1, -1);
      if (this.model.matches[box.id]) kind = "match";
      context.globalAlpha = box.depth < this.zoomed.depth ? 0.5 : 1;
      context.fillStyle = colour(kind, flags & IS_INLINED, (box.id * GOLDEN_STEP) % 1);
      context.fillRect(x, y, width - Math.min(width / 3, 1), ROW_HEIGHT - 1);
      const room = Math.floor((width - 7) / letterWidth);
      if (room < 3) continue;
      context.fillStyle = ink;
      context.font = flags & IS_INLINED ? `italic ${font}` : font;
      // The colour of a frame of the host's says whose it is.
      const text = name.length > room ? name.replace(/^\[host: (.*)\]$/, "$1") : name;
      context.fillText(text.length > room ? `${text.slice(0, room - 1)}…` : text, x + 4, y + ROW_HEIGHT / 2);
    }
    if (this.pointed) {
      const [x, y, width] = this.rectangle(this.pointed);
      Object.assign(context, { strokeStyle: ink, globalAlpha: 1, lineWidth: 1.5 });
      context.strokeRect(x + 0.75, y + 0.75, Math.max(width - 2.5, 0.1), ROW_HEIGHT - 2.5);
    }
  }

  // Outlines and describes the box that the mouse or the keyboard is on, if there is one.
  point(box) {
    if (box === this.pointed) return;
    this.pointed = box;
    this.canvas.style.cursor = box ? "pointer" : "";
    this.showStatus();
    this.paint();
  }

  showStatus() {
    const { model, pointed: box } = this;
    byId("status").className = box ? "" : "faint";
    if (!box) return void (byId("status").textContent = model.whole ? HINT : "No samples are chosen.");
    const weight = this.weight(box);
    let inlined = 0;
    for (let at = box.first; box.parent && at < box.end; at++) {
      if (this.step(at, box.depth - 1) & IS_INLINED) inlined += model.weights[this.order[at]];
    }
    byId("status").textContent = [
      `${percent(weight, model.whole)} (${model.amount(weight)})`,
      this.name(box),
      inlined && (inlined < 0.9995 * weight ? `inlined in ${percent(inlined, weight)}` : "inlined"),
      this.flags(box) & IS_USER && "user mode",
      box.parent && model.files[box.id],
    ].filter(Boolean).join(" · ");
  }

  // Moves among the boxes with the arrow keys, and zooms with Enter.
  onKey(event) {
    const box = this.pointed ?? this.zoomed;
    const row = this.boxes.filter((each) => each.depth === box.depth);
    const heaviest = (a, b) => (this.weight(b) > this.weight(a) ? b : a);
    const inner = this.boxes.filter((each) => each.parent === box);
    const child = inner.length ? inner.reduce(heaviest) : box;
    const moves = {
      ArrowUp: this.isInverted ? box.parent : child,
      ArrowDown: this.isInverted ? child : box.parent,
      ArrowLeft: row[row.indexOf(box) - 1],
      ArrowRight: row[row.indexOf(box) + 1],
    };
    if (event.key === "Enter") this.zoom(box, true);
    if (!(event.key in moves)) return;
    event.preventDefault();
    this.scrollIntoView(moves[event.key] ?? box);
    this.point(moves[event.key] ?? box);
  }
}

// Returns the first place from `low` on for which `passes` is true, or `high` if there is none.
function bisect(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
