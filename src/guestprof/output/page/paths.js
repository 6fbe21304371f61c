// The paths of a page, with functions hidden, inlined frames folded, and a search applied. A path
// is a distinct stack, root first. They arrive sorted, as analysis/paths.py lays them out.

// A step is one frame of a path: a function's id, shifted left to make room for two flags.
const FLAG_BITS = 2, ALL_FLAGS = 3, IS_USER = 1, IS_INLINED = 2;
// As in analysis/patterns.py, a search that looks like this is tried on files too.
const LOOKS_LIKE_PATH = /\/|\w\\?\.[A-Za-z]{1,3}\b/;

// A subclass gives each path a weight in `weights`.
class Paths {
  constructor(data) {
    Object.assign(this, data);
    this.pathCount = data.lengths.length;
    const starts = new Uint32Array(this.pathCount + 1);
    data.lengths.forEach((length, path) => (starts[path + 1] = starts[path] + length));
    this.original = { starts, steps: data.steps };
    // This stands in for a stack that has lost all of its frames.
    this.emptyId = this.functions.indexOf("[hidden]");
    if (this.emptyId < 0) this.emptyId = this.functions.push("[hidden]") - 1;
    this.ids = new Map(this.functions.map((name, id) => [name, id]));
    this.flagsSeen = 0;
    for (let at = 0; at < data.steps.length; at++) this.flagsSeen |= data.steps[at] & ALL_FLAGS;
  }

  // Takes the functions with these names out of every path, and with `folds` all inlined frames.
  reshape(hiddenNames, folds) {
    const hidden = new Set(hiddenNames.map((name) => this.ids.get(name)));
    this.isReshaped = hidden.size > 0 || folds;
    this.orders = {};
    Object.assign(this, this.original);
    if (!this.isReshaped) return;
    const isHidden = Uint8Array.from(this.functions, (_, id) => hidden.has(id));
    const { starts, steps } = this.original, flagsLeftOut = folds ? IS_INLINED : 0;
    this.starts = new Uint32Array(starts.length);
    this.steps = new Uint32Array(steps.length);
    for (let path = 0, next = 0; path < this.pathCount; path++) {
      for (let at = starts[path]; at < starts[path + 1]; at++) {
        const step = steps[at];
        if (!isHidden[step >> FLAG_BITS] && !(step & flagsLeftOut)) this.steps[next++] = step;
      }
      if (next === this.starts[path]) this.steps[next++] = this.emptyId << FLAG_BITS;
      this.starts[path + 1] = next;
    }
  }

  // Returns the paths' numbers, sorted by their functions from the root, or else from the leaf.
  order(isInverted) {
    if (this.orders[isInverted]) return this.orders[isInverted];
    const order = Array.from({ length: this.pathCount }, (_, path) => path);
    const { starts, steps } = this, stride = isInverted ? -1 : 1;
    const compare = (a, b) => {
      const lengthA = starts[a + 1] - starts[a], lengthB = starts[b + 1] - starts[b];
      let i = isInverted ? starts[a + 1] - 1 : starts[a], j = isInverted ? starts[b + 1] - 1 : starts[b];
      for (let left = Math.min(lengthA, lengthB); left--; i += stride, j += stride) {
        const difference = (steps[i] >> FLAG_BITS) - (steps[j] >> FLAG_BITS);
        if (difference) return difference;
      }
      return lengthA - lengthB;
    };
    return (this.orders[isInverted] = isInverted || this.isReshaped ? order.sort(compare) : order);
  }

  // Marks the functions and the paths that match, as `--focus` would.
  search(typed) {
    const text = typed.trim(), test = text ? this.matcher(text) : () => false;
    const inPlace = this.places.map((place) => LOOKS_LIKE_PATH.test(text) && test(place));
    this.isSearching = text !== "";
    this.matches = Uint8Array.from(this.functions, (name, id) => (
      test(name) || (this.placesOf[id] ?? []).some((place) => inPlace[place])
    ));
    this.pathMatches = this.pathsWith(this.matches, this.isSearching);
  }

  // Returns a test for names. They are full of brackets, so text that is a name stands for itself,
  // and so does part of a name that matches nothing as a regular expression.
  matcher(text) {
    const literal = (name) => name.includes(text);
    if (this.ids.has(text)) return literal;
    try {
      const pattern = new RegExp(text), anyCase = new RegExp(text, "i");
      const every = [...this.functions, ...(LOOKS_LIKE_PATH.test(text) ? this.places : [])];
      const tests = [(name) => pattern.test(name), literal, (name) => anyCase.test(name)];
      return tests.find((test) => every.some(test)) ?? literal;
    } catch {
      return literal; // The pattern is still being typed.
    }
  }

  // Returns, for each path, whether it has one of the functions that are marked.
  pathsWith(marks, isAnyMarked = true) {
    const { starts, steps } = this, found = new Uint8Array(this.pathCount);
    for (let path = 0; isAnyMarked && path < this.pathCount; path++) {
      for (let at = starts[path]; at < starts[path + 1] && !found[path]; at++) {
        found[path] = marks[steps[at] >> FLAG_BITS];
      }
    }
    return found;
  }

  // Returns the weight of the paths that match the search.
  matchedWeight(weights = this.weights) {
    return weights.reduce((sum, weight, path) => sum + weight * this.pathMatches[path], 0);
  }
}
