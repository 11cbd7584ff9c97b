"use strict";
// What every page does. A report may be read long after it was written, so ages are worked out here.

/** An element. Children that are strings stay text. */
function element(tag, attributes, ...children) {
  const made = Object.assign(document.createElement(tag), attributes);
  made.append(...children.flat().filter((child) => child != null));
  return made;
}

function age(moment) {
  const minutes = (Date.now() - moment) / 60000;
  const [size, unit] = minutes < 90 ? [1, "minute"] : minutes < 2880 ? [60, "hour"] : [1440, "day"];
  if (minutes < 1) return "just now";
  return new Intl.RelativeTimeFormat("en").format(-Math.round(minutes / size), unit);
}

for (const time of document.querySelectorAll("time")) {
  const moment = Date.parse(time.dateTime);
  const days = (Date.now() - moment) / 86400000;
  if (days > -0.01 && days < 60) [time.title, time.textContent] = [time.textContent, age(moment)];
}
for (const notice of document.querySelectorAll("[data-after]")) {
  notice.hidden = Date.now() < Date.parse(notice.dataset.after);
}
