"use strict";
// What all charts share: the page's colours, units, and Plotly's settings.

const darkMode = matchMedia("(prefers-color-scheme: dark)");
// A finger that is dragged over a chart means to scroll the page.
const TOUCH = matchMedia("(pointer: coarse)").matches;
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "star"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const UNITS = JSON.parse(document.currentScript.dataset.scales);

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** The nth line of a chart differs from the others in its dashes and markers as well. */
function look(n) {
  const colours = colour("series").split(" ");
  const color = colours[n % colours.length];
  return {
    line: { color, width: 1.6, dash: DASHES[n % DASHES.length] },
    marker: { color, size: 6, symbol: SYMBOLS[n % SYMBOLS.length] },
  };
}

/** Plotly reads its labels as HTML, and as templates. */
function asText(text) {
  return text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** The divisor and the name of the unit in which a value reads best. */
function scaleOf(value, unit) {
  const steps = UNITS[unit] ?? [[1, unit]];
  return steps.find(([size]) => Math.abs(value) >= size) ?? steps.at(-1);
}

function quantity(value, unit) {
  const [size, name] = scaleOf(value, unit);
  const notation = value && Math.abs(Math.log10(Math.abs(value / size)) - 3) > 9 ? "scientific" : "standard";
  return `${(value / size).toLocaleString("en", { maximumSignificantDigits: 4, notation })} ${name}`;
}

/** `figure` returns traces and a layout. It is called again when the colours change. */
function draw(target, figure) {
  function render() {
    if (!target.isConnected) return darkMode.removeEventListener("change", render);
    const [traces, layout] = figure();
    const axis = { gridcolor: colour("line"), zeroline: false, automargin: true };
    const whole = {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: colour("quiet"), family: getComputedStyle(target).fontFamily, size: 12 },
      margin: { l: 8, r: 8, t: 22, b: 8 },
      legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0 },
      hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") }, align: "left" },
      dragmode: TOUCH ? false : "zoom",
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    };
    return Plotly.react(target, traces, whole, { displayModeBar: false, responsive: true });
  }
  darkMode.addEventListener("change", render);
  return render();
}
