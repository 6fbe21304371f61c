// Helpers for elements, canvases and colours. A guest's names are only ever handled as text.
const byId = (id) => document.getElementById(id);
const isDark = () => document.documentElement.classList.contains("dark");
const themeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

// Creates an element. A child that is a string becomes text, and never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Clears a canvas and fits it to the screen's pixels. Returns its context, width and height.
function clearCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return [context, width, height];
}

const HUES = { kernel: 26, user: 176, host: 218, match: 280, ready: 52 };

// Returns the colour for a kind of frame: label, blocked, or a key of HUES. `shade`, from 0 to 1,
// tells neighbours apart.
function colour(kind, isInlined = false, shade = 0.5) {
  const dark = isDark();
  if (kind === "label") return dark ? "#454d59" : "#d3d7de";
  if (kind === "blocked") return dark ? "#5a6b85" : "#aab7cc";
  const light = (dark ? (isInlined ? 23 : 35) : isInlined ? 87 : 69) + 6 * (shade - 0.5);
  const saturation = (kind === "user" ? 46 : 88) * (dark ? 0.72 : 1);
  return `hsl(${HUES[kind] + 20 * (shade - 0.5)} ${saturation}% ${light}%)`;
}
