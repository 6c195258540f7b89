// Optional enhancements: a page is complete without this script.
"use strict";

// The arrow keys, Home and End step through the values of the focused chart.
addEventListener("keydown", (event) => {
  const readings = [...(event.target.closest?.(".chart")?.querySelectorAll(".readings > g") ?? [])];
  const index = readings.findIndex((reading) => reading.classList.contains("active"));
  const last = readings.length - 1;
  const nextIndex = {
    ArrowLeft: index < 0 ? last : Math.max(index - 1, 0),
    ArrowRight: Math.min(index + 1, last),
    Home: 0,
    End: last,
  }[event.key];
  if (!readings[nextIndex] || event.altKey || event.metaKey) return;
  event.preventDefault();
  readings[index]?.classList.remove("active");
  readings[nextIndex].classList.add("active");
  document.getElementById("announcement").textContent = readings[nextIndex].textContent;
});

// Replaces the content, and keeps the scroll positions, the focus and the state of the controls.
function replaceContent(page) {
  const oldMain = document.querySelector("main");
  const newMain = page.querySelector("main");
  const selector = "a, summary, input, details, .scroll, .chart";
  const indexControls = (root) => {
    const controls = new Map();
    for (const control of root.querySelectorAll(selector)) {
      let key = `${control.closest("[id]")?.id} ${control.tagName} ${control.getAttribute("href")}`;
      while (controls.has(key)) key += "+";
      controls.set(key, control);
    }
    return controls;
  };
  const states = [...indexControls(oldMain)].map(([key, control]) => {
    const { open, checked, scrollLeft } = control;
    return { key, open, checked, scrollLeft, hasFocus: control === document.activeElement };
  });
  const anchor = [...oldMain.querySelectorAll("section[id]")].findLast(
    (section) => section.getBoundingClientRect().top <= 0,
  );
  const anchorTop = anchor?.getBoundingClientRect().top;
  const scrollTop = scrollY;
  oldMain.replaceWith(newMain);
  document.title = page.title;
  const newControls = indexControls(newMain);
  for (const { key, hasFocus, ...properties } of states) {
    const control = newControls.get(key);
    if (control) Object.assign(control, properties);
    if (hasFocus) control?.focus({ preventScroll: true });
  }
  const newAnchor = anchor && document.getElementById(anchor.id);
  scrollTo(scrollX, newAnchor ? scrollY + newAnchor.getBoundingClientRect().top - anchorTop : scrollTop);
}

// A page that cannot be refreshed says so and loses its colors: it must not stay green.
async function refreshPage() {
  if (document.hidden) return;
  let problem = "The monitor does not answer.";
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok) {
      problem = "";
      // Replacing the content would clear a selection that is about to be copied.
      const getState = (root) => root.querySelector("main").dataset.state;
      if (getSelection().isCollapsed || getState(page) !== getState(document)) replaceContent(page);
    } else {
      problem = page.getElementById("error")?.textContent ?? problem;
    }
  } catch {
    // `problem` already describes it.
  }
  const notice = document.getElementById("outdated");
  notice.textContent = problem && `This page is outdated. ${problem}`;
  document.body.classList.toggle("outdated", Boolean(problem));
}

if (document.body.dataset.refreshSeconds) {
  setInterval(refreshPage, 1000 * document.body.dataset.refreshSeconds);
  addEventListener("visibilitychange", refreshPage);
}
