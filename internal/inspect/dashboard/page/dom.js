// Helpers that build the page's elements. The whole page is built again whenever its data changes.

// These maps keep the reader's choices across redraws, by key: which sections are open, and how many items each list shows.
const isOpenByKey = new Map();
const limitByKey = new Map();

// A click on "Show more" adds this many items.
const itemsPerClick = 100;

export const redraw = () => document.dispatchEvent(new Event('redraw'));

// el makes an element. It flattens arrays among the children, and skips false and empty children.
// A string becomes a text node, so a name that a tenant chose is never parsed as markup.
export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// badge and mark show a text in the colour of a health. A badge also has a background.
export const badge = (health, text = health) => el('span', `badge ${health}`, text);
export const mark = (health, text = health) => el('span', `mark ${health}`, text);

// count returns text such as "1 route" or "1,000 routes".
export const count = (n, noun, plural = `${noun}s`) => `${n.toLocaleString('en')} ${n === 1 ? noun : plural}`;

export const isUnhealthy = health => health === 'down' || health === 'degraded';

// worstFirst sorts items by their health: down, then degraded, then the rest.
export function worstFirst(a, b) {
  return isUnhealthy(b.health) - isUnhealthy(a.health) || (b.health === 'down') - (a.health === 'down');
}

// faultLine shows one fault. The prefix names the object that has the fault.
export function faultLine(fault, prefix = '') {
  return el('p', 'fault degraded', el('b', '', prefix, fault.reason, ': '), fault.message);
}

// collapsible makes a section that the reader can open and close. It calls buildBody only while the section is open.
export function collapsible(key, classes, isOpenAtFirst, title, buildBody) {
  const isOpen = isOpenByKey.get(key) ?? isOpenAtFirst;
  const summary = el('summary', '', title);
  summary.dataset.key = key;
  summary.addEventListener('click', event => {
    event.preventDefault();
    isOpenByKey.set(key, !isOpen);
    redraw();
  });
  const section = el('details', classes, summary, isOpen && buildBody());
  section.open = isOpen;
  return section;
}

// firstItems returns the items of a list that should be shown, and a button that shows more. The button is null if all are shown.
export function firstItems(key, items, initialLimit, noun) {
  const limit = limitByKey.get(key) ?? initialLimit;
  const hidden = items.length - limit;
  if (hidden <= 0) return [items, null];
  const button = el('button', '', `Show ${Math.min(hidden, itemsPerClick)} more of ${count(items.length, noun)}`);
  button.dataset.key = `more ${key}`;
  button.addEventListener('click', () => {
    limitByKey.set(key, limit + itemsPerClick);
    redraw();
  });
  return [items.slice(0, limit), button];
}

// pagedList is firstItems, with each item turned into an element by drawItem.
export function pagedList(key, items, initialLimit, noun, drawItem) {
  const [shown, moreButton] = firstItems(key, items, initialLimit, noun);
  return [shown.map(drawItem), moreButton];
}
