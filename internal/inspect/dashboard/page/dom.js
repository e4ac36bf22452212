// Helpers that build the page's elements. After each change of the data, the page is built again, and then compared with
// what is shown. Only the differences are applied, so a refresh keeps the focus, the scroll position and selected text.

// These maps keep the reader's choices, by key: which sections are open, and how many items each list shows.
const isOpenByKey = new Map();
const limitByKey = new Map();

// A click on "Show more" adds this many items.
const itemsPerClick = 100;

// The words for each health in the JSON, from worst to best.
export const healthWords = {down: 'failing', degraded: 'degraded', unknown: 'not checked', healthy: 'healthy'};

// el makes an element. It flattens arrays among the children, and skips false and empty children.
// A string becomes a text node, so a name that a tenant chose is never parsed as markup.
export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// svg is like el, for an element of a drawing.
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag);
  node.append(...children);
  return withAttributes(node, attributes);
}

// keyed gives an element an identity, so that the element on the page survives a refresh that changes its position.
export const keyed = (key, node) => withAttributes(node, {'data-key': key});

// badge and mark show a text in the colour of a health. A badge also has a background.
export const badge = (health, text = healthWords[health]) => el('span', `badge ${health}`, text);
export const mark = (health, text = healthWords[health]) => el('span', `mark ${health}`, text);

export const plural = (n, noun, nouns = `${noun}s`) => n === 1 ? noun : nouns;

// count returns text such as "1 route" or "1,000 routes".
export const count = (n, noun, nouns) => `${n.toLocaleString('en')} ${plural(n, noun, nouns)}`;

export const isUnhealthy = health => health === 'down' || health === 'degraded';

// worstFirst sorts items by their health: failing, then degraded, then the rest.
export function worstFirst(a, b) {
  return isUnhealthy(b.health) - isUnhealthy(a.health) || (b.health === 'down') - (a.health === 'down');
}

// faultLine shows one fault. A fault may have a prefix, which names its object.
export function faultLine({prefix, reason, message}, health = 'degraded') {
  return el('p', `fault ${health}`, el('b', '', prefix && `${prefix} · `, reason && `${reason}: `), message);
}

// collapsible makes a section that the reader can open and close. It calls buildBody only while the section is open.
export function collapsible(key, classes, isOpenAtFirst, title, buildBody) {
  const isOpen = isOpenByKey.get(key) ?? isOpenAtFirst;
  const section = el('details', classes, keyed(`title ${key}`, el('summary', '', title)), isOpen && buildBody());
  section.open = isOpen;
  return keyed(key, section);
}

// pagedList draws the first items of a list with drawItem, and a button that shows more.
export function pagedList(key, items, initialLimit, noun, drawItem) {
  const limit = Math.max(limitByKey.get(key) ?? 0, initialLimit);
  const shown = items.slice(0, limit).map((item, i) => withAttributes(drawItem(item, i), {'data-item': `${i} ${key}`, tabindex: -1}));
  if (items.length <= limit) return shown;
  const button = el('button', '', `Show ${Math.min(items.length - limit, itemsPerClick)} more of ${count(items.length, noun)}`);
  return [shown, keyed(`more ${key}`, withAttributes(button, {'data-list': key, 'data-limit': limit}))];
}

const findByAttribute = (name, value) => document.querySelector(`[${name}="${CSS.escape(value)}"]`);

// handleClicks makes the sections and the "Show more" buttons work. It calls draw after each choice of the reader.
export function handleClicks(draw) {
  document.addEventListener('click', event => {
    const control = event.target.closest('summary, [data-list]');
    if (control?.matches('summary')) {
      event.preventDefault();
      isOpenByKey.set(control.parentNode.dataset.key, !control.parentNode.open);
      draw();
    } else if (control) {
      const {list, limit} = control.dataset;
      limitByKey.set(list, Number(limit) + itemsPerClick);
      draw();
      // The first new item is now where the button was, so the reader goes on from there.
      const item = findByAttribute('data-item', `${limit} ${list}`);
      (item?.querySelector(':scope > summary') ?? item)?.focus({preventScroll: true});
    }
  });
}

// update makes an element's children equal to some newly built content.
export function update(parent, content) {
  const focused = document.activeElement;
  updateChildren(parent, content.flat(Infinity).filter(Boolean));
  // An element loses the focus when it is moved.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({preventScroll: true});
}

const identityOf = node => `${node.nodeName} ${node.dataset?.key ?? ''}`;

function updateChildren(parent, wanted) {
  const reusable = Map.groupBy(parent.childNodes, identityOf);
  const children = wanted.map(node => {
    const shown = reusable.get(identityOf(node))?.shift();
    return shown ? updateNode(shown, node) : node;
  });
  for (const unused of [...reusable.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) {
      next = next.nextSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
}

function updateNode(shown, wanted) {
  if (shown.isEqualNode(wanted)) return shown;
  if (shown.nodeType === Node.TEXT_NODE) {
    shown.data = wanted.data;
    return shown;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const {name, value} of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  updateChildren(shown, [...wanted.childNodes]);
  return shown;
}
