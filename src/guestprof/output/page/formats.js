// Turning figures and names into text.
const count = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const fileName = (path) => (path ?? "").split(/[\\/]/).at(-1);

// Returns whether a name is in brackets, as `[unknown]` is, and so is no function's.
const isLabel = (name) => /^\[.*\]$/.test(name);
// Returns whether a name stands for the host's work, as in analysis/host.py.
const isHostFrame = (name) => name.startsWith("[host:");

// Formats seconds to three significant figures, in the unit that suits them.
function duration(seconds) {
  const units = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]];
  const [size, name] = units.find(([size]) => seconds >= 0.9995 * size) ?? units[0];
  return `${count(seconds >= 1000 ? Math.round(seconds) : +(seconds / size).toPrecision(3))} ${name}`;
}

// Returns the most telling form of a name that has at most `room` letters. Arguments go first, then
// namespaces, and the end of the name last.
function fitted(name, room) {
  if (name.length <= room) return name;
  if (isHostFrame(name)) name = name.slice("[host: ".length, -1);
  if (name.length > room && /[<(]/.test(name) && !name.includes("operator")) {
    let depth = 0;
    name = [...name].filter((letter) => {
      const isOpening = "<(".includes(letter), isClosing = ">)".includes(letter) && depth > 0;
      depth += isOpening - isClosing;
      return !depth && !isClosing;
    }).join("").replace(/^::| const$/g, "").trim() || name;
  }
  while (name.length > room && name.includes("::")) name = name.slice(name.indexOf("::") + 2);
  return name.length > room ? `${name.slice(0, room - 1)}…` : name;
}
