// What the reader has chosen, by key. It outlives each redraw.
const opened = new Map(), limits = new Map();

export const redraw = () => document.dispatchEvent(new Event('redraw'));

// Strings among the children become text nodes, so no name is ever read as markup.
export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const badge = (health, word = health) => el('span', `badge ${health}`, word);
export const mark = (health, word = health) => el('span', `mark ${health}`, word);
export const count = (n, noun, plural = `${noun}s`) => `${n.toLocaleString('en')} ${n === 1 ? noun : plural}`;
export const troubled = health => health === 'down' || health === 'degraded';
export const worstFirst = (a, b) => troubled(b.health) - troubled(a.health) || (b.health === 'down') - (a.health === 'down');
export const fault = (f, about = '') => el('p', 'fault degraded', el('b', '', about, f.reason, ': '), f.message);

// The body is built only while it is open.
export function fold(key, classes, openAtFirst, title, body) {
  const open = opened.get(key) ?? openAtFirst, summary = el('summary', '', title);
  const node = el('details', classes, summary, open && body());
  node.open = open;
  summary.dataset.key = key;
  summary.addEventListener('click', event => {
    event.preventDefault();
    opened.set(key, !open);
    redraw();
  });
  return node;
}

// page gives the first items of a long list, and a button for more.
export function page(key, items, first, noun) {
  const limit = limits.get(key) ?? first, rest = items.length - limit;
  if (rest <= 0) return [items, null];
  const button = el('button', '', `Show ${Math.min(rest, 100)} more of ${count(items.length, noun)}`);
  button.dataset.key = `more ${key}`;
  button.addEventListener('click', () => {
    limits.set(key, limit + 100);
    redraw();
  });
  return [items.slice(0, limit), button];
}

export function paged(key, items, first, noun, draw) {
  const [shown, more] = page(key, items, first, noun);
  return [shown.map(draw), more];
}
