// What the server cannot do for a page. Every page works without it. Text is only ever set as text.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Says that a page is being made, once that takes long enough to notice.
function showWork() {
  const sign = document.getElementById("working");
  let timer;
  const set = (isBusy) => {
    clearTimeout(timer);
    document.body.classList.toggle("busy", isBusy);
    sign.textContent = isBusy ? "Working…" : "";
  };
  const begin = () => {
    clearTimeout(timer);
    timer = setTimeout(set, 150, true);
  };
  addEventListener("submit", begin);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='/']:not([download])");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) begin();
  });
  // Back may bring the page as it was left, and Escape stops a page that is loading.
  addEventListener("pageshow", () => set(false));
  addEventListener("keydown", (event) => event.key === "Escape" && set(false));
}

// Shows a chart's values at once. A browser's own tips come late, and not at all on touch.
function showTips(chart) {
  const tip = document.getElementById("tip") ?? document.body.appendChild(make("div", { id: "tip", hidden: true }));
  for (const title of chart.querySelectorAll(".tip title")) {
    title.parentNode.dataset.tip = title.textContent;
    title.remove();
  }
  const follow = ({ target, clientX, clientY }) => {
    tip.hidden = !target.dataset.tip;
    tip.textContent = target.dataset.tip ?? "";
    tip.style.left = `${Math.max(0, Math.min(clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${clientY + 18 + tip.offsetHeight > innerHeight ? clientY - tip.offsetHeight - 12 : clientY + 18}px`;
  };
  chart.addEventListener("pointermove", follow);
  chart.addEventListener("pointerdown", follow);
  chart.addEventListener("mouseleave", () => (tip.hidden = true));
}

// Offers keys for the word before the caret. The arrows choose one, Enter or Tab takes it, and Escape closes the list.
function suggestKeys(input, number) {
  const list = make("ul", { id: `suggestions-${number}`, className: "suggestions", hidden: true, role: "listbox" });
  input.after(list);
  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false" });
  input.setAttribute("aria-controls", list.id);
  let timer, asking, chosen = -1;

  // The word that ends at the caret: where it starts, its text, and the function whose first argument it is.
  const word = () => {
    const before = input.value.slice(0, input.selectionStart);
    const last = [...before.matchAll(/"(?:[^"\\]|\\.)*("?)|[^\s&|^~(),<>!"]+/g)].at(-1);
    const isOpen = last && last.index + last[0].length === before.length && !last[1];
    const start = isOpen ? last.index : before.length;
    const inside = before.slice(0, start).match(/(\w+)\(\s*$/)?.[1] ?? "";
    return { start, isQuoted: before[start] === '"', text: before.slice(start).replace(/^"/, ""), inside };
  };
  const choose = (index) => {
    chosen = index;
    [...list.children].forEach((item, at) => (item.ariaSelected = String(at === index)));
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  };
  const show = (texts) => {
    list.replaceChildren(...texts.map((textContent, at) => make("li", { textContent, id: `${list.id}-${at}`, role: "option" })));
    list.hidden = texts.length === 0;
    input.ariaExpanded = String(!list.hidden);
    choose(-1);
  };
  const close = () => {
    clearTimeout(timer);
    asking?.abort();
    show([]);
  };
  const take = (item) => {
    const { start, isQuoted } = word();
    const closingQuote = isQuoted && input.value[input.selectionStart] === '"' ? 1 : 0;
    input.setRangeText(item.textContent, start, input.selectionStart + closingQuote, "end");
    close();
  };
  const ask = async () => {
    asking = new AbortController();
    const { text, inside } = word();
    const query = new URLSearchParams({ word: text, function: inside, db: input.form.elements.db?.value ?? "" });
    const answer = fetch(`/suggestions?${query}`, { signal: asking.signal }).then((response) => response.json());
    // Without suggestions, one can still type.
    await answer.then((texts) => show(texts.filter((other) => other !== text)), () => {});
  };

  input.addEventListener("input", () => {
    close();
    // A word of digits alone is a number or a date.
    if (/[^\d.=-]/.test(word().text)) timer = setTimeout(ask, 120);
  });
  input.addEventListener("blur", close);
  input.addEventListener("keydown", (event) => {
    const count = list.children.length;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) input.form.requestSubmit();
    else if (count && event.key === "ArrowDown") choose((chosen + 1) % count);
    else if (count && event.key === "ArrowUp") choose((Math.max(chosen, 0) + count - 1) % count);
    else if (chosen >= 0 && (event.key === "Enter" || event.key === "Tab")) take(list.children[chosen]);
    else if (count && event.key === "Escape") close();
    else return;
    event.preventDefault();
  });
  list.addEventListener("mousedown", (event) => {
    event.preventDefault();
    if (event.target !== list) take(event.target);
  });
}

function offerCopy(command) {
  const button = command.appendChild(make("button", { type: "button", className: "quiet", textContent: "Copy" }));
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(command.querySelector("code").textContent);
    button.textContent = "Copied";
  });
}

// Replaces a part of the page by its current state, every two seconds.
async function keepCurrent(live) {
  const stale = make("p", { className: "notice error", role: "alert", hidden: true });
  live.before(stale);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    if (document.hidden) continue;
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) }).catch(() => null);
    const page = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
    const fresh = page.getElementById(live.id);
    stale.hidden = fresh !== null;
    const cause = response?.status === 401 ? "Your session has ended" : "The router does not answer";
    stale.textContent = fresh ? "" : `${cause}, so what you see below may be out of date.`;
    if (!fresh) continue;
    const table = live.querySelector(".scroll");
    const [scrolled, hadFocus] = [table?.scrollLeft, table === document.activeElement];
    live.replaceChildren(...fresh.childNodes);
    live.querySelector(".scroll")?.scrollTo(scrolled, 0);
    if (hadFocus) live.querySelector(".scroll")?.focus({ preventScroll: true });
  }
}

// A page that has answered a refused form is then fetched anew by Back or a reload, and the form is not sent again.
history.replaceState(null, "", location.href);
showWork();
all(".chart").forEach(showTips);
all("[data-suggest]").forEach(suggestKeys);
all("[data-caret]").forEach((input) => input.setSelectionRange(+input.dataset.caret, +input.dataset.caret));
if (navigator.clipboard) all(".command").forEach(offerCopy);
all("#live").forEach(keepCurrent);
