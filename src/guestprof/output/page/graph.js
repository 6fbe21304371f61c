// The flame graph, on a canvas. A box is a range of the sorted paths, so only what can be seen is
// ever visited. It has a function's `id`, a `depth`, a `parent`, and the places in `order` at which
// its range starts (`first`) and ends (`end`). The root is at the top, so a box never changes its
// row, and stays under the pointer when it is clicked.

// These are in CSS pixels.
const ROW_HEIGHT = 18, NARROWEST_BOX = 0.5, TOOLTIP_GAP = 14;
// This stands for the step after a path's last. Its id is -1, since a shorter path sorts first.
const PATH_ENDED = -1 << FLAG_BITS;
const DIMMED = 0.25, BENEATH_ZOOM = 0.55;

// `look` says how the page shows a box: `fill(box, graph)` gives its colour, and `describe(box,
// graph)` its figures and any remarks.
class Graph {
  constructor(paths, view, look) {
    Object.assign(this, { paths, view, look, canvas: byId("graph"), scroller: byId("scroller") });
    const pointed = (event) => this.boxAt(event.offsetX, event.offsetY);
    this.canvas.onmousemove = (event) => this.point(pointed(event), event);
    this.canvas.onmouseleave = () => this.point(undefined);
    this.canvas.onclick = (event) => pointed(event) && this.choose(pointed(event));
    this.scroller.onscroll = () => this.paint();
    this.scroller.onkeydown = (event) => this.onKey(event);
    this.scroller.onblur = () => this.point(undefined);
  }

  // Takes in new weights or new paths. Running totals make a box's weight one subtraction.
  updateWeights() {
    this.isInverted = Boolean(this.view.now.inverted);
    this.order = this.paths.order(this.isInverted);
    this.totals = new Map();
    this.sums = this.runningTotals(this.paths.weights);
    this.root = { depth: 0, first: 0, end: this.order.length };
    this.rows = 0;
  }

  runningTotals(weights) {
    if (!this.totals.has(weights)) {
      const sums = new Float64Array(this.order.length + 1);
      this.order.forEach((path, at) => (sums[at + 1] = sums[at] + weights[path]));
      this.totals.set(weights, sums);
    }
    return this.totals.get(weights);
  }

  weight = (box) => this.sums[box.end] - this.sums[box.first];

  // Returns what a box has of some other weights of the paths.
  weightBy(weights, box) {
    const sums = this.runningTotals(weights);
    return sums[box.end] - sums[box.first];
  }

  name = (box) => (box.parent ? this.paths.functions[box.id] : "all");
  namesTo = (box) => (box.parent ? [...this.namesTo(box.parent), this.name(box)] : []);

  // Returns the step that follows `depth` in the path at this place of `order`.
  step(place, depth) {
    const { starts, steps } = this.paths, path = this.order[place];
    if (depth >= starts[path + 1] - starts[path]) return PATH_ENDED;
    return steps[this.isInverted ? starts[path + 1] - 1 - depth : starts[path] + depth];
  }

  // Returns the boxes directly inside `parent` that have any weight, from left to right.
  children(parent) {
    const found = [];
    for (let first = parent.first, end; first < parent.end; first = end) {
      const id = this.step(first, parent.depth) >> FLAG_BITS;
      end = bisect(first, parent.end, (place) => this.step(place, parent.depth) >> FLAG_BITS > id);
      const box = { id, depth: parent.depth + 1, first, end, parent };
      if (id >= 0 && this.weight(box) > 0) found.push(box);
    }
    return this.view.now.order === "name" ? found : found.sort((a, b) => this.weight(b) - this.weight(a));
  }

  // Zooms in on a box, and makes its function the chosen one.
  choose(box) {
    this.view.set({ zoom: this.namesTo(box), chosen: box.parent ? this.name(box) : "" });
    this.point(this.zoomed);
  }

  // Lists the boxes to paint: the zoomed one, those inside it that are wide enough, and its parents.
  // A zoom into what has no weight now goes as far as it can.
  layOut() {
    this.zoomed = this.root;
    for (const name of this.view.now.zoom) {
      const inner = this.children(this.zoomed).find((box) => this.name(box) === name);
      if (!inner) break;
      this.zoomed = inner;
    }
    const least = (this.weight(this.zoomed) * NARROWEST_BOX) / this.scroller.clientWidth;
    this.boxes = [Object.assign(this.zoomed, { left: 0 })];
    for (const box of this.boxes) {
      let left = box.left;
      box.narrow = { count: 0, weight: 0 };
      for (const child of this.children(box)) {
        const weight = this.weight(child);
        if (weight > least) this.boxes.push(Object.assign(child, { left }));
        else box.narrow = { count: box.narrow.count + 1, weight: box.narrow.weight + weight, end: left + weight };
        left += weight;
      }
    }
    // It never gets lower by a zoom, which would scroll it.
    this.rows = Math.max(this.rows, this.boxes.at(-1).depth + 1);
    for (let box = this.zoomed.parent; box; box = box.parent) this.boxes.push(box);
    byId("extent").style.height = `${this.rows * ROW_HEIGHT}px`;
    this.canvas.style.height = `${Math.min(this.scroller.clientHeight, this.rows * ROW_HEIGHT)}px`;
    this.scrollIntoView(this.zoomed);
    this.pointed = undefined;
    this.showPointed();
  }

  // Brings a function's widest box into sight. Returns whether it has one.
  reveal(id) {
    const boxes = this.boxes.filter((box) => box.id === id);
    const widest = boxes.reduce((a, b) => (this.weight(b) > this.weight(a) ? b : a), boxes[0]);
    if (widest) this.scrollIntoView(widest, 2 * ROW_HEIGHT);
    return Boolean(widest);
  }

  scrollIntoView(box, margin = 0) {
    const { scrollTop, clientHeight } = this.scroller, top = box.depth * ROW_HEIGHT;
    // A row that is partly in sight may be under the pointer.
    if (!margin && top + ROW_HEIGHT > scrollTop && top < scrollTop + clientHeight) return;
    const lowest = top + ROW_HEIGHT + margin - clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(scrollTop, lowest), top - margin);
  }

  // Returns a box's left edge, top edge and width on the canvas.
  rectangle(box, width = this.canvas.clientWidth, scrollTop = this.scroller.scrollTop) {
    const y = box.depth * ROW_HEIGHT - scrollTop, scale = width / this.weight(this.zoomed);
    return box.depth <= this.zoomed.depth ? [0, y, width] : [box.left * scale, y, this.weight(box) * scale];
  }

  boxAt(left, top) {
    const depth = Math.floor((top + this.scroller.scrollTop) / ROW_HEIGHT);
    return this.boxes.find((box) => {
      const [x, , width] = box.depth === depth ? this.rectangle(box) : [];
      return x <= left && left < x + width;
    });
  }

  // Returns a box's flags. It may hold both calls and inlined copies, so its middle sample decides.
  flags(box) {
    const middle = this.sums[box.first] + this.weight(box) / 2;
    const place = bisect(box.first, box.end - 1, (at) => this.sums[at + 1] >= middle);
    return box.parent ? this.step(place, box.depth - 1) & ALL_FLAGS : 0;
  }

  paint() {
    const [context, fullWidth, height] = clearCanvas(this.canvas), { scrollTop } = this.scroller;
    const ink = themeValue("--ink"), font = `12px ${themeValue("--mono")}`, outlined = [];
    const { isSearching, matches, ids } = this.paths, chosen = ids.get(this.view.now.chosen) ?? -1;
    context.font = font;
    const letterWidth = context.measureText("m").width;
    for (const box of this.boxes) {
      const [x, y, width] = this.rectangle(box, fullWidth, scrollTop);
      if (y < -2 * ROW_HEIGHT || y > height) continue;
      if (box.narrow?.count && this.view.now.order !== "name") this.paintNarrow(context, box, y + ROW_HEIGHT, fullWidth);
      const isDimmed = isSearching && !matches[box.id];
      context.globalAlpha = isDimmed ? DIMMED : box.depth < this.zoomed.depth ? BENEATH_ZOOM : 1;
      context.fillStyle = this.look.fill(box, this);
      context.fillRect(x, y, width - Math.min(width / 3, 1), ROW_HEIGHT - 1);
      if (box.id === chosen) outlined.push([x, y, width, themeValue("--accent"), 2]);
      if (box === this.pointed) outlined.push([x, y, width, ink, 1.5]);
      const room = Math.floor((width - 7) / letterWidth);
      if (room < 3) continue;
      Object.assign(context, { fillStyle: ink, globalAlpha: isDimmed ? BENEATH_ZOOM : 1 });
      context.font = this.flags(box) & IS_INLINED ? `italic ${font}` : font;
      context.fillText(fitted(this.name(box), room), x + 4, y + ROW_HEIGHT / 2);
    }
    for (const [x, y, width, strokeStyle, lineWidth] of outlined) {
      Object.assign(context, { strokeStyle, lineWidth, globalAlpha: 1 });
      context.strokeRect(x + 1, y + 1, Math.max(width - 3, 0.1), ROW_HEIGHT - 3);
    }
  }

  // Paints one bar for the children of a box that are too narrow to see, which come last by weight.
  paintNarrow(context, { narrow }, y, fullWidth) {
    const scale = fullWidth / this.weight(this.zoomed), width = narrow.weight * scale, x = narrow.end * scale - width;
    if (width < 2) return;
    Object.assign(context, { fillStyle: colour("label"), globalAlpha: BENEATH_ZOOM });
    context.fillRect(x, y, width - 1, ROW_HEIGHT - 1);
    const words = `${count(narrow.count)} narrower frames`;
    context.fillStyle = themeValue("--ink");
    if (context.measureText(words).width < width - 8) context.fillText(words, x + 4, y + ROW_HEIGHT / 2);
  }

  // Outlines and describes the box that the mouse or the keyboard is on, if there is one.
  point(box, mouse) {
    const isNew = box !== this.pointed;
    this.pointed = box;
    this.canvas.style.cursor = box ? "pointer" : "";
    this.showPointed(mouse);
    if (isNew) this.paint();
  }

  showPointed(mouse) {
    const box = this.pointed, tooltip = byId("tooltip");
    tooltip.hidden = !(box && mouse);
    byId("status").className = box ? "" : "faint";
    if (!box) {
      const hint = this.weight(this.root) ? "Click a frame to zoom. Back undoes any step." : "No samples are chosen.";
      return void (byId("status").textContent = hint);
    }
    const [figures, ...remarks] = this.look.describe(box, this).filter(Boolean);
    byId("status").textContent = [figures, this.name(box), ...remarks].join(" · ");
    if (!mouse) return;
    const lines = [figures, remarks.join(" · ")].map((text) => element("div", {}, text));
    tooltip.replaceChildren(element("b", {}, this.name(box)), ...lines);
    const { offsetWidth: width, offsetHeight: height } = tooltip, below = mouse.clientY + TOOLTIP_GAP;
    const left = Math.max(Math.min(mouse.clientX + TOOLTIP_GAP, innerWidth - width - TOOLTIP_GAP), 0);
    const top = below + height > innerHeight ? Math.max(mouse.clientY - TOOLTIP_GAP - height, 0) : below;
    tooltip.style.transform = `translate(${left}px, ${top}px)`;
  }

  // Moves among the boxes with the arrow keys, zooms with Enter, and hides a function with H.
  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const box = this.pointed ?? this.zoomed;
    const row = this.boxes.filter((each) => each.depth === box.depth);
    const heaviest = (a, b) => (this.weight(b) > this.weight(a) ? b : a);
    const inner = this.boxes.filter((each) => each.parent === box);
    const moves = {
      ArrowUp: box.parent,
      ArrowDown: inner.reduce(heaviest, inner[0]),
      ArrowLeft: row[row.indexOf(box) - 1],
      ArrowRight: row[row.indexOf(box) + 1],
    };
    if (event.key === "Enter") this.choose(box);
    if (event.key.toLowerCase() === "h" && box.parent) hideFunction(this.view, this.name(box));
    if (!(event.key in moves)) return;
    event.preventDefault();
    this.scrollIntoView(moves[event.key] ?? box, ROW_HEIGHT);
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
