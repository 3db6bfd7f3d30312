"use strict";
// Every text comes ready from the page's data, and goes into the page as text, never as markup.
document.documentElement.classList.add("scripts");
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((details) => (details.open = true)));

function dataOf(parent) {
  return JSON.parse(parent.querySelector('script[type="application/json"]').textContent);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// Of a number as the page spells it, such as "1,250" or "68.3%". A dash is NaN.
function numberOf(text) {
  return parseFloat(text.replaceAll(",", ""));
}

// One for each of these numbers, in proportion to the largest.
function bars(texts) {
  const sizes = texts.map((text) => Math.abs(numberOf(text)) || 0);
  const largest = sizes.reduce((a, b) => Math.max(a, b), 0) || 1;
  return sizes.map((size) => {
    const bar = element("i", "bar");
    bar.style.setProperty("--share", size / largest);
    return bar;
  });
}
