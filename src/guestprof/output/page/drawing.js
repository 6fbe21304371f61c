// Elements, canvases and colours. Names are only ever handled as text.
const byId = (id) => document.getElementById(id);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function cleared(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return [pen, width, height];
}

const HUES = { kernel: 26, user: 176, match: 280 };

// `shade`, from 0 to 1, tells neighbours apart.
function colour(kind, isInlined = false, shade = 0.5) {
  const isDark = document.documentElement.classList.contains("dark");
  if (kind === "label") return isDark ? "#454d59" : "#d3d7de";
  const light = (isDark ? (isInlined ? 23 : 35) : isInlined ? 87 : 69) + 6 * (shade - 0.5);
  const saturation = (kind === "user" ? 46 : 88) * (isDark ? 0.72 : 1);
  return `hsl(${HUES[kind] + 20 * (shade - 0.5)} ${saturation}% ${light}%)`;
}
