// The picture of one load balancer: address, holder, proxies, routes, endpoints.
import {badge, count, el, fault, fold, mark, page, paged, troubled, worstFirst} from './dom.js';

const svg = 'http://www.w3.org/2000/svg';
const states = {
  ready: ['healthy', 'ready'], notReady: ['down', 'not ready'],
  lastResort: ['degraded', 'last resort'], failingCheck: ['down', 'fails its check'],
};
// No Service has this name.
const redirect = 'a redirect';
const gatewayRoutes = b => b.gateways.flatMap(g => g.routes.map(r => ({...r, gateway: g.name})));
const wiring = new WeakMap();

const node = (health, word, ...content) => el('div', `node ${health}`, word && mark(health, word), content);
const title = b => b.namespace ? `${b.namespace}/${b.name}` : b.name;

// narrow keeps what the filter matches: all of a load balancer that matches itself, else the matching routes.
export function narrow(b, matches, onlyTrouble) {
  const backends = new Map(b.backends.map(e => [e.name, {...e, words: e.endpoints.map(p => `${p.address} ${p.pod} ${p.node}`).join(' ')}]));
  const direct = (label, note, backend) => ({label, note, backend, health: backends.get(backend)?.health ?? 'down'});
  const all = [
    ...b.ingresses.flatMap(i => i.routes.map(r => ({
      ...r, label: (r.host || '*') + r.path, note: `${r.pathType} · Ingress ${i.namespace}/${i.name}`,
      backend: r.backend || (r.health === 'down' ? '' : redirect),
    }))),
    ...gatewayRoutes(b).flatMap(r => r.rules.flatMap(rule => {
      const note = `${r.kind} ${r.namespace}/${r.name} · Gateway ${r.gateway}`;
      if (rule.redirect) return [{label: rule.match, note, backend: redirect, health: 'healthy'}];
      if (!rule.backends.length) return [direct(rule.match, note, '')];
      return rule.backends.map(s => direct(rule.match, rule.backends.length > 1 ? `${note} · weight ${s.weight}` : note, s.backend));
    })),
    ...b.listeners.filter(l => l.protocol !== 'HTTP' && l.protocol !== 'HTTPS' && (l.backend || !b.gateways.some(g => g.listeners.some(own => own.port === l.port)))).map(l => direct(`${l.protocol} ${l.port}`, `listener ${l.name}`, l.backend)),
    ...b.defaultBackend ? [direct('anything else', 'default backend', b.defaultBackend)] : [],
  ];
  const own = [title(b), b.class, b.ingressClass, ...b.addresses.flatMap(Object.values), ...b.proxies.flatMap(p => [p.name, p.node])].join(' ');
  const routes = all.filter(r => (!onlyTrouble || troubled(r.health)) && matches(own, r.label, r.note, r.backend, backends.get(r.backend)?.words));
  const faults = [
    ...b.faults.map(f => [f, '']),
    ...b.ingresses.flatMap(i => i.faults.map(f => [f, `Ingress ${i.namespace}/${i.name} · `])),
    ...b.gateways.flatMap(g => g.faults.map(f => [f, `Gateway ${g.namespace}/${g.name} · `])),
    ...gatewayRoutes(b).flatMap(r => r.faults.map(f => [f, `${r.kind} ${r.namespace}/${r.name} · `])),
  ].filter(([f, about]) => !about || matches(own, about, f.reason, f.message));
  const shown = (!onlyTrouble || troubled(b.health)) && (matches(own) || routes.length > 0 || faults.some(([, about]) => about));
  return shown && {...b, backends, routes: routes.sort(worstFirst), faults, total: all.length};
}

export function balancerCard(b, position) {
  const key = `${b.kind} ${title(b)}`, kind = b.kind === 'LoadBalancerClaim' ? 'claim' : b.kind;
  const routes = (b.routes.length < b.total ? `${b.routes.length} of ` : '') + count(b.total, 'route');
  const facts = [kind, b.class && `class ${b.class}`, b.addresses.map(a => a.address).join(', '), routes,
    b.otherIngresses && `${count(b.otherIngresses, 'Ingress', 'Ingresses')} of other namespaces`];
  return fold(key, 'card balancer', position < 12,
    [el('b', '', title(b)), badge(b.health, b.ready ? b.health : b.reason), el('span', 'soft', facts.filter(Boolean).join(' · '))],
    () => el('div', 'body', paged(`faults ${key}`, b.faults, 3, 'fault', ([f, about]) => fault(f, about)),
      el('div', 'heads', el('div', '', 'Address'), el('div', '', 'Holder'), el('div', '', 'Proxies'),
        el('div', 'group', el('div', '', 'Routes'), el('div', '', 'Endpoints'))),
      picture(key, b)));
}

function picture(key, b) {
  const wires = [], reached = b.ready ? 'healthy' : b.health;
  const join = (from, to) => from.forEach(a => to.forEach(z => wires.push([a, z])));
  const ports = (b.listeners.length ? b.listeners : b.gateways.flatMap(g => g.listeners)).map(l => `${l.protocol} ${l.port}${l.nodePort ? ` (node ${l.nodePort})` : ''}`).join(', ');
  const holders = new Map();
  const addresses = b.addresses.map(a => {
    const box = node(reached, '', el('b', '', a.address), el('small', '', ports), a.pool && el('small', '', `pool ${a.pool}`));
    if (!holders.has(a.holder)) {
      holders.set(a.holder, a.holder ? node('healthy', '', el('b', '', a.holder), el('small', '', a.interface))
        : node(b.ready ? 'unknown' : b.health, '', b.ready ? 'none listed' : 'nobody'));
    }
    join([box], [holders.get(a.holder)]);
    return box;
  });
  const proxies = b.proxies.map(p => node(p.serving ? 'healthy' : 'down', p.serving ? 'serving' : 'not serving', el('b', '', p.node || 'no node'), el('small', '', p.name)));
  if (!proxies.length) proxies.push(node('unknown', '', b.kind === 'Service' ? 'kube-proxy' : b.kind === 'Gateway' ? 'none listed' : 'no proxy pod'));
  join([...holders.values()], proxies);
  const serving = proxies.filter(p => !p.classList.contains('down'));
  const [routes, more] = page(`routes ${key}`, b.routes, 8, 'route');
  const groups = [...Map.groupBy(routes, r => r.backend)].map(([name, members]) => {
    const boxes = members.map(r => node(r.health, '', el('div', 'route', r.label), el('small', '', mark(r.health), r.note)));
    const backend = name === redirect ? node('healthy', '', 'Redirect') : backendNode(key, b.backends.get(name));
    join(serving.slice(0, 3), boxes);
    join(boxes, [backend]);
    return el('div', 'group', el('div', 'column', boxes), backend);
  });
  const path = el('div', 'path', el('div', 'column', addresses.length ? addresses : node('down', '', 'no address')),
    el('div', 'column', [...holders.values()]), el('div', 'column', proxies),
    el('div', 'column', groups.length ? groups : el('p', 'soft', b.total ? 'No route matches.' : 'No routes.'), more));
  wiring.set(path, wires);
  return path;
}

function backendNode(key, backend) {
  if (!backend) return node('down', 'down', 'No backend', el('small', '', 'Clients get an error, or are turned away.'));
  if (backend.external) return node('unknown', 'external', el('b', '', backend.name), el('small', '', backend.external));
  const endpoints = backend.endpoints.map(e => ({...e, health: states[e.state][0]})).sort(worstFirst);
  return node(backend.health, `${endpoints.filter(e => e.state === 'ready').length} of ${endpoints.length} ready`, el('b', '', backend.name),
    paged(`endpoints ${key} ${backend.name}`, endpoints, 4, 'endpoint', e =>
      el('div', 'endpoint', mark(...states[e.state]), el('code', '', e.address), [e.pod, e.node].filter(Boolean).join(' on '))),
    backend.faults.map(f => fault(f)));
}

// drawWires measures everything before it adds anything, so that the page is laid out once.
export function drawWires() {
  const layers = [...document.querySelectorAll('.path')].map(path => {
    const origin = path.getBoundingClientRect(), layer = document.createElementNS(svg, 'svg');
    layer.setAttribute('class', 'wires');
    layer.setAttribute('aria-hidden', 'true');
    for (const [from, to] of wiring.get(path)) {
      const a = from.getBoundingClientRect(), z = to.getBoundingClientRect(), wire = document.createElementNS(svg, 'path');
      const x1 = a.right - origin.left, y1 = a.top + 17 - origin.top, x2 = z.left - origin.left, y2 = z.top + 17 - origin.top, mid = (x1 + x2) / 2;
      // Wires between two columns share one upright, so that many do not tangle.
      const r = Math.min(7, Math.abs(y2 - y1) / 2), turn = r * Math.sign(y2 - y1);
      wire.setAttribute('d', `M${x1} ${y1}H${mid - r}q${r} 0 ${r} ${turn}V${y2 - turn}q0 ${turn} ${r} ${turn}H${x2}`);
      wire.setAttribute('class', to.classList[1]);
      if (to.classList.contains('healthy')) layer.append(wire); else layer.prepend(wire);
    }
    return [path, layer];
  });
  for (const [path, layer] of layers) {
    path.querySelector('.wires')?.remove();
    path.prepend(layer);
  }
}
