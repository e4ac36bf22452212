import {badge, count, el, fault, fold, mark, paged, troubled, worstFirst} from './dom.js';
import {balancerCard, drawWires, narrow} from './path.js';

const $ = id => document.getElementById(id);
const clock = at => new Date(at).toLocaleTimeString();
// The last answers, each {value, at, error}.
const answers = {state: {}, findings: {}};

function tile(number, noun, bad, word) {
  return el('div', 'card', el('b', '', number.toLocaleString('en')), noun,
    el('div', '', bad ? mark('degraded', `${bad} ${word}`) : number ? mark('healthy', 'all well') : ''));
}

function poolTile(pool) {
  const used = el('div', '');
  used.style.width = `${100 * pool.used / (pool.used + pool.free || 1)}%`;
  return el('div', 'card pool', el('b', '', String(pool.used)), `used in pool ${pool.name}`, el('div', 'bar', used),
    el('small', '', `${pool.free > 1e9 ? 'billions' : pool.free.toLocaleString('en')} free · ${pool.ranges.join(', ')}`), pool.faults.map(f => fault(f)));
}

function summary(state) {
  const balancers = state.loadBalancers, routes = balancers.flatMap(b => [...b.ingresses.flatMap(i => i.routes), ...b.gateways.flatMap(g => g.routes.flatMap(r => r.rules))]);
  const endpoints = [...new Map(balancers.flatMap(b => b.backends.flatMap(e => e.endpoints)).map(e => [e.address, e])).values()];
  return [
    tile(balancers.length, 'load balancers', balancers.filter(b => troubled(b.health)).length, 'with trouble'),
    tile(routes.length, 'routes', routes.filter(r => troubled(r.health)).length, 'with trouble'),
    tile(endpoints.length, 'endpoints', endpoints.filter(e => e.state !== 'ready').length, 'not ready'),
    state.pools.map(poolTile),
  ];
}

function findingCard(f, position) {
  const health = f.severity === 'problem' ? 'down' : 'degraded';
  return fold(`finding ${f.check} ${f.object} ${f.summary}`, `card finding ${health}`, position < 2,
    [badge(health, f.severity), el('b', '', f.object), el('span', '', f.summary), el('code', 'soft', f.check)],
    () => el('dl', '', el('dt', '', 'Evidence'), el('dd', '', (f.evidence ?? []).map(line => el('div', '', line))),
      f.remedy && [el('dt', '', 'Remedy'), el('dd', '', el(f.remedy.includes('\n') ? 'pre' : 'div', '', f.remedy))]));
}

function findings(state, matches) {
  const {value, error} = answers.findings, all = [...state.findings ?? [], ...value?.findings ?? []];
  const shown = all.filter(f => matches(f.check, f.object, f.summary, ...f.evidence ?? []));
  shown.sort((a, b) => (b.severity === 'problem') - (a.severity === 'problem'));
  return [
    error && el('p', 'fault down', `The doctor could not run${value ? ', so its findings are old' : ''}: ${error}`),
    !error && !value && el('p', 'soft', 'The doctor is looking…'),
    !error && value && !all.length && badge('healthy', 'The doctor found nothing wrong'),
    paged('findings', shown, 5, 'finding', findingCard),
    shown.length < all.length && el('p', 'soft', `The filter hides ${count(all.length - shown.length, 'finding')}.`),
    (value?.notChecked ?? []).map(text => el('small', '', `Not checked: ${text}`)),
  ];
}

function draw() {
  const state = answers.state.value;
  if (!state) return;
  const words = $('filter').value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (...texts) => {
    const text = words.length ? texts.join(' ').toLowerCase() : '';
    return words.every(word => text.includes(word));
  };
  const keyed = () => [...document.querySelectorAll('[data-key]')];
  const focus = document.activeElement?.dataset.key, focusAt = keyed().indexOf(document.activeElement), [x, y] = [scrollX, scrollY];
  const fill = (id, ...content) => $(id).replaceChildren(...content.flat(Infinity).filter(Boolean));
  const balancers = state.loadBalancers.map(b => narrow(b, matches, $('troubled').checked)).filter(Boolean).sort(worstFirst);
  $('source').textContent = state.name;
  fill('summary', summary(state));
  fill('findings', findings(state, matches));
  fill('balancers', paged('balancers', balancers, 50, 'load balancer', balancerCard),
    !balancers.length && el('p', 'soft', state.loadBalancers.length ? 'Nothing matches the filter.' : 'None yet. Make one with: berth claim NAME'),
    (state.classlessGateways ?? []).filter(g => matches(g.message)).map(g => el('p', 'soft', g.message)),
    state.notShown.map(text => el('small', '', `Not shown, for lack of rights: ${text}`)));
  drawWires();
  if (focus) (keyed().find(each => each.dataset.key === focus) ?? keyed()[focusAt] ?? keyed().at(-1))?.focus({preventScroll: true});
  scrollTo(x, y);
}

function showFreshness() {
  const {at, error} = answers.state;
  $('freshness').className = `badge ${error ? 'down' : 'healthy'}`;
  $('freshness').textContent = error ? 'Stale' : `Live · ${clock(at)}`;
  const text = error ? `${at ? `This is the state of ${clock(at)}.` : 'There is nothing to show yet.'} ${error}` : '';
  if ($('stale').textContent !== text) $('stale').textContent = text;
  $('stale').hidden = !error;
  document.body.classList.toggle('stale', Boolean(error));
}

// A hidden page asks for nothing, so that nothing is read or probed for it.
async function follow(name, patience, after) {
  for (;;) {
    if (document.hidden) {
      await new Promise(resolve => document.addEventListener('visibilitychange', resolve, {once: true}));
      continue;
    }
    const before = answers[name];
    try {
      answers[name] = await (await fetch(`${name}.json`, {signal: AbortSignal.timeout(patience)})).json();
    } catch {
      answers[name] = {...before, error: 'The berth command that served this page does not answer; start it again.'};
    }
    after?.();
    if (JSON.stringify([before.value, before.error]) !== JSON.stringify([answers[name].value, answers[name].error])) draw();
    await new Promise(resolve => setTimeout(resolve, 3000));
  }
}

document.addEventListener('redraw', draw);
$('filter').addEventListener('input', draw);
$('troubled').addEventListener('change', draw);
addEventListener('resize', drawWires);
addEventListener('keydown', event => {
  if (event.key === '/' && event.target !== $('filter') && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    $('filter').focus();
  }
});
follow('state', 20_000, showFreshness);
follow('findings', 70_000);
