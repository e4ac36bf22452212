// The dashboard's main script. It polls state.json and findings.json, and draws the page again when either changes.
import {badge, collapsible, count, el, faultLine, isUnhealthy, mark, pagedList, worstFirst} from './dom.js';
import {balancerCard, drawWires, filterBalancer} from './path.js';

const pollInterval = 3000;

const byId = id => document.getElementById(id);
const formatTime = at => new Date(at).toLocaleTimeString();

// The server's last response for each of the two JSON files. Each has the fields value, at and error.
const responses = {state: {}, findings: {}};

// countTile shows how many things of one kind exist, and how many of them are in a bad state.
function countTile(total, noun, badCount, badLabel) {
  let status = '';
  if (badCount) {
    status = mark('degraded', `${badCount} ${badLabel}`);
  } else if (total) {
    status = mark('healthy', 'all healthy');
  }
  return el('div', 'card', el('b', '', total.toLocaleString('en')), noun, el('div', '', status));
}

function poolTile(pool) {
  const usedBar = el('div', '');
  usedBar.style.width = `${100 * pool.used / (pool.used + pool.free || 1)}%`;
  const free = pool.free > 1e9 ? 'billions' : pool.free.toLocaleString('en');
  return el('div', 'card pool',
    el('b', '', String(pool.used)), `used in pool ${pool.name}`,
    el('div', 'bar', usedBar),
    el('small', '', `${free} free · ${pool.ranges.join(', ')}`),
    pool.faults.map(fault => faultLine(fault)));
}

function summaryTiles(state) {
  const balancers = state.loadBalancers;
  const routes = balancers.flatMap(balancer => [
    ...balancer.ingresses.flatMap(ingress => ingress.routes),
    ...balancer.gateways.flatMap(gateway => gateway.routes).flatMap(route => route.rules),
  ]);
  // Several backends can have the same endpoint, which counts only once.
  const allEndpoints = balancers.flatMap(balancer => balancer.backends).flatMap(backend => backend.endpoints);
  const endpoints = [...new Map(allEndpoints.map(endpoint => [endpoint.address, endpoint])).values()];
  const countUnhealthy = items => items.filter(item => isUnhealthy(item.health)).length;
  return [
    countTile(balancers.length, 'load balancers', countUnhealthy(balancers), 'degraded or down'),
    countTile(routes.length, 'routes', countUnhealthy(routes), 'degraded or down'),
    countTile(endpoints.length, 'endpoints', endpoints.filter(endpoint => endpoint.state !== 'ready').length, 'not ready'),
    state.pools.map(poolTile),
  ];
}

// findingCard shows one of the doctor's findings. The first two cards start open.
function findingCard(finding, position) {
  const health = finding.severity === 'problem' ? 'down' : 'degraded';
  const key = `finding ${finding.check} ${finding.object} ${finding.summary}`;
  const title = [
    badge(health, finding.severity), el('b', '', finding.object), el('span', '', finding.summary), el('code', 'soft', finding.check),
  ];
  return collapsible(key, `card finding ${health}`, position < 2, title, () => el('dl', '',
    el('dt', '', 'Evidence'),
    el('dd', '', (finding.evidence ?? []).map(line => el('div', '', line))),
    finding.remedy && [
      el('dt', '', 'Remedy'),
      el('dd', '', el(finding.remedy.includes('\n') ? 'pre' : 'div', '', finding.remedy)),
    ]));
}

// findingsSection lists the findings that match the filter, with problems before warnings.
function findingsSection(state, matches) {
  const {value: report, error} = responses.findings;
  const all = [...state.findings ?? [], ...report?.findings ?? []];
  const shown = all.filter(finding => matches(finding.check, finding.object, finding.summary, ...finding.evidence ?? []));
  shown.sort((a, b) => (b.severity === 'problem') - (a.severity === 'problem'));
  return [
    error && el('p', 'fault down', `The doctor could not run${report ? ', so its findings are old' : ''}: ${error}`),
    !error && !report && el('p', 'soft', 'The doctor is running its checks…'),
    !error && report && !all.length && badge('healthy', 'The doctor found nothing wrong'),
    pagedList('findings', shown, 5, 'finding', findingCard),
    shown.length < all.length && el('p', 'soft', `The filter hides ${count(all.length - shown.length, 'finding')}.`),
    (report?.notChecked ?? []).map(text => el('small', '', `Not checked: ${text}`)),
  ];
}

// balancersSection lists the load balancers that match the filter, with the least healthy first.
function balancersSection(state, matches) {
  const onlyUnhealthy = byId('troubled').checked;
  const shown = state.loadBalancers.map(balancer => filterBalancer(balancer, matches, onlyUnhealthy)).filter(Boolean).sort(worstFirst);
  const emptyText = state.loadBalancers.length ? 'Nothing matches the filter.' : 'None yet. Make one with: berth claim NAME';
  return [
    pagedList('balancers', shown, 50, 'load balancer', balancerCard),
    !shown.length && el('p', 'soft', emptyText),
    (state.classlessGateways ?? []).filter(gateway => matches(gateway.message)).map(gateway => el('p', 'soft', gateway.message)),
    state.notShown.map(text => el('small', '', `Not shown, for lack of rights: ${text}`)),
  ];
}

// readFilter returns a function that reports whether some texts together contain every word in the filter box.
function readFilter() {
  const words = byId('filter').value.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    if (!words.length) return true;
    const text = texts.join(' ').toLowerCase();
    return words.every(word => text.includes(word));
  };
}

// draw builds the whole page again. It keeps the keyboard focus and the scroll position.
function draw() {
  const state = responses.state.value;
  if (!state) return;
  const focusable = () => [...document.querySelectorAll('[data-key]')];
  const focusKey = document.activeElement?.dataset.key;
  const focusIndex = focusable().indexOf(document.activeElement);
  const scroll = {x: scrollX, y: scrollY};

  const matches = readFilter();
  const fill = (id, content) => byId(id).replaceChildren(...content.flat(Infinity).filter(Boolean));
  byId('source').textContent = state.name;
  fill('summary', summaryTiles(state));
  fill('findings', findingsSection(state, matches));
  fill('balancers', balancersSection(state, matches));
  drawWires();

  if (focusKey) {
    // If the focused element is gone, the focus moves to the element that is now in its place.
    const elements = focusable();
    const next = elements.find(element => element.dataset.key === focusKey) ?? elements[focusIndex] ?? elements.at(-1);
    next?.focus({preventScroll: true});
  }
  scrollTo(scroll.x, scroll.y);
}

// showFreshness shows when the state was read, and a banner if the last attempt to read it failed.
function showFreshness() {
  const {at, error} = responses.state;
  byId('freshness').className = `badge ${error ? 'down' : 'healthy'}`;
  byId('freshness').textContent = error ? 'Stale' : `Live · ${formatTime(at)}`;
  const age = at ? `This is the state of ${formatTime(at)}.` : 'There is nothing to show yet.';
  const text = error ? `${age} ${error}` : '';
  // A screen reader announces the banner whenever its text is set.
  if (byId('stale').textContent !== text) byId('stale').textContent = text;
  byId('stale').hidden = !error;
  document.body.classList.toggle('stale', Boolean(error));
}

// poll fetches NAME.json again and again, and draws the page when its content changes. It calls onResponse after every attempt.
// It pauses while the page is hidden, so that the cluster is not read or probed for a page that nobody sees.
async function poll(name, timeout, onResponse) {
  const contentOf = response => JSON.stringify([response.value, response.error]);
  for (;;) {
    if (document.hidden) {
      await new Promise(resolve => document.addEventListener('visibilitychange', resolve, {once: true}));
      continue;
    }
    const previous = responses[name];
    try {
      const response = await fetch(`${name}.json`, {signal: AbortSignal.timeout(timeout)});
      responses[name] = await response.json();
    } catch {
      responses[name] = {...previous, error: 'The berth command that served this page does not answer; start it again.'};
    }
    onResponse?.();
    if (contentOf(previous) !== contentOf(responses[name])) draw();
    await new Promise(resolve => setTimeout(resolve, pollInterval));
  }
}

document.addEventListener('redraw', draw);
byId('filter').addEventListener('input', draw);
byId('troubled').addEventListener('change', draw);
addEventListener('resize', drawWires);
addEventListener('keydown', event => {
  if (event.key === '/' && event.target !== byId('filter') && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId('filter').focus();
  }
});
// Each timeout is a little longer than the server's own timeout for that file.
poll('state', 20_000, showFreshness);
poll('findings', 70_000);
