// Draws the card of one load balancer. The card has a diagram of the path that traffic takes, in five columns of boxes:
// addresses, holders, proxies, routes and endpoints. Lines, called wires, connect the boxes.
import {badge, collapsible, count, el, faultLine, firstItems, isUnhealthy, mark, pagedList, worstFirst} from './dom.js';

const svgNamespace = 'http://www.w3.org/2000/svg';

// The health and the text that are shown for each state of an endpoint.
const endpointStates = {
  ready: {health: 'healthy', text: 'ready'},
  notReady: {health: 'down', text: 'not ready'},
  lastResort: {health: 'degraded', text: 'last resort'},
  failingCheck: {health: 'down', text: 'fails its check'},
};

// This is used as the backend's name for a route that redirects. No real backend has this name.
const redirectBackend = 'a redirect';

// wiresByDiagram maps each diagram's element to the pairs of boxes that drawWires must connect.
const wiresByDiagram = new WeakMap();

// box makes one box of a diagram. The status is an optional text in the box's corner.
const box = (health, status, ...content) => el('div', `node ${health}`, status && mark(health, status), content);

const titleOf = balancer => balancer.namespace ? `${balancer.namespace}/${balancer.name}` : balancer.name;

// gatewayRoutes lists the routes of all of a load balancer's Gateways, each with its Gateway's name.
function gatewayRoutes(balancer) {
  return balancer.gateways.flatMap(gateway => gateway.routes.map(route => ({...route, gateway: gateway.name})));
}

// listRoutes lists everything that leads to a backend or a redirect, in one form: {label, note, backend, health}.
// That is each path of an Ingress, each backend of a Gateway's rule, each TCP or UDP listener, and the default backend.
function listRoutes(balancer, backends) {
  const toBackend = (label, note, backend) => ({label, note, backend, health: backends.get(backend)?.health ?? 'down'});

  const ofIngresses = balancer.ingresses.flatMap(ingress => ingress.routes.map(route => ({
    label: (route.host || '*') + route.path,
    note: `${route.pathType} · Ingress ${ingress.namespace}/${ingress.name}`,
    backend: route.backend || (route.health === 'down' ? '' : redirectBackend),
    health: route.health,
  })));

  const ofGateways = gatewayRoutes(balancer).flatMap(route => route.rules.flatMap(rule => {
    const note = `${route.kind} ${route.namespace}/${route.name} · Gateway ${route.gateway}`;
    if (rule.redirect) return [{label: rule.match, note, backend: redirectBackend, health: 'healthy'}];
    if (!rule.backends.length) return [toBackend(rule.match, note, '')];
    const showsWeight = rule.backends.length > 1;
    return rule.backends.map(({backend, weight}) => toBackend(rule.match, showsWeight ? `${note} · weight ${weight}` : note, backend));
  }));

  // A listener that a Gateway opened has no backend of its own, and is shown through the Gateway's routes.
  const isGatewayPort = port => balancer.gateways.some(gateway => gateway.listeners.some(listener => listener.port === port));
  const ofListeners = balancer.listeners
    .filter(listener => listener.protocol !== 'HTTP' && listener.protocol !== 'HTTPS')
    .filter(listener => listener.backend || !isGatewayPort(listener.port))
    .map(listener => toBackend(`${listener.protocol} ${listener.port}`, `listener ${listener.name}`, listener.backend));

  const ofDefault = balancer.defaultBackend ? [toBackend('anything else', 'default backend', balancer.defaultBackend)] : [];
  return [...ofIngresses, ...ofGateways, ...ofListeners, ...ofDefault];
}

// listFaults lists the faults of a load balancer and of all its objects, each as {fault, prefix}.
// The prefix names the object, and is empty for a fault of the load balancer itself.
function listFaults(balancer) {
  const faultsOf = (kind, object) => object.faults.map(fault => ({fault, prefix: `${kind} ${object.namespace}/${object.name} · `}));
  return [
    ...balancer.faults.map(fault => ({fault, prefix: ''})),
    ...balancer.ingresses.flatMap(ingress => faultsOf('Ingress', ingress)),
    ...balancer.gateways.flatMap(gateway => faultsOf('Gateway', gateway)),
    ...gatewayRoutes(balancer).flatMap(route => faultsOf(route.kind, route)),
  ];
}

// filterBalancer prepares a load balancer for balancerCard, or returns false if the filter hides it.
// If the load balancer itself matches the filter, it keeps all its routes and faults. Otherwise it keeps only those that match.
export function filterBalancer(balancer, matches, onlyUnhealthy) {
  const backends = new Map(balancer.backends.map(backend => {
    const searchText = backend.endpoints.map(({address, pod, node}) => `${address} ${pod} ${node}`).join(' ');
    return [backend.name, {...backend, searchText}];
  }));
  const balancerText = [
    titleOf(balancer), balancer.class, balancer.ingressClass,
    ...balancer.addresses.flatMap(Object.values),
    ...balancer.proxies.flatMap(proxy => [proxy.name, proxy.node]),
  ].join(' ');
  const hasWantedHealth = item => !onlyUnhealthy || isUnhealthy(item.health);

  const allRoutes = listRoutes(balancer, backends);
  const routes = allRoutes
    .filter(hasWantedHealth)
    .filter(route => matches(balancerText, route.label, route.note, route.backend, backends.get(route.backend)?.searchText));
  const faults = listFaults(balancer).filter(({fault, prefix}) => !prefix || matches(balancerText, prefix, fault.reason, fault.message));
  const anythingMatches = matches(balancerText) || routes.length > 0 || faults.some(({prefix}) => prefix);
  if (!hasWantedHealth(balancer) || !anythingMatches) return false;
  return {...balancer, backends, routes: routes.sort(worstFirst), faults, routeCount: allRoutes.length};
}

// balancerCard shows a result of filterBalancer. The first twelve cards start open.
export function balancerCard(balancer, position) {
  const key = `${balancer.kind} ${titleOf(balancer)}`;
  const matchedCount = balancer.routes.length < balancer.routeCount ? `${balancer.routes.length} of ` : '';
  const details = [
    balancer.kind === 'LoadBalancerClaim' ? 'claim' : balancer.kind,
    balancer.class && `class ${balancer.class}`,
    balancer.addresses.map(({address}) => address).join(', '),
    matchedCount + count(balancer.routeCount, 'route'),
    balancer.otherIngresses && `${count(balancer.otherIngresses, 'Ingress', 'Ingresses')} of other namespaces`,
  ];
  const title = [
    el('b', '', titleOf(balancer)),
    badge(balancer.health, balancer.ready ? balancer.health : balancer.reason),
    el('span', 'soft', details.filter(Boolean).join(' · ')),
  ];
  return collapsible(key, 'card balancer', position < 12, title, () => el('div', 'body',
    pagedList(`faults ${key}`, balancer.faults, 3, 'fault', ({fault, prefix}) => faultLine(fault, prefix)),
    el('div', 'heads',
      el('div', '', 'Address'), el('div', '', 'Holder'), el('div', '', 'Proxies'),
      el('div', 'group', el('div', '', 'Routes'), el('div', '', 'Endpoints'))),
    diagram(key, balancer)));
}

// diagram makes the boxes of a load balancer, and records the wires between them for drawWires.
function diagram(key, balancer) {
  const wires = [];
  const connect = (fromBoxes, toBoxes) => fromBoxes.forEach(from => toBoxes.forEach(to => wires.push([from, to])));

  const ports = describePorts(balancer);
  const holderBoxes = new Map();
  const addressBoxes = balancer.addresses.map(address => {
    const addressBox = box(balancer.ready ? 'healthy' : balancer.health, '',
      el('b', '', address.address), el('small', '', ports), address.pool && el('small', '', `pool ${address.pool}`));
    if (!holderBoxes.has(address.holder)) holderBoxes.set(address.holder, holderBox(balancer, address));
    connect([addressBox], [holderBoxes.get(address.holder)]);
    return addressBox;
  });

  const proxies = proxyBoxes(balancer);
  connect([...holderBoxes.values()], proxies);

  // Only three proxies get wires to the routes, which keeps the number of wires small.
  const wiredProxies = proxies.filter(proxy => !proxy.classList.contains('down')).slice(0, 3);
  const [routes, moreButton] = firstItems(`routes ${key}`, balancer.routes, 8, 'route');
  const groups = [...Map.groupBy(routes, route => route.backend)].map(([name, members]) => {
    const routeBoxes = members.map(route =>
      box(route.health, '', el('div', 'route', route.label), el('small', '', mark(route.health), route.note)));
    const backend = name === redirectBackend ? box('healthy', '', 'Redirect') : backendBox(key, balancer.backends.get(name));
    connect(wiredProxies, routeBoxes);
    connect(routeBoxes, [backend]);
    return el('div', 'group', el('div', 'column', routeBoxes), backend);
  });

  const noRoutesText = balancer.routeCount ? 'No route matches.' : 'No routes.';
  const element = el('div', 'path',
    el('div', 'column', addressBoxes.length ? addressBoxes : box('down', '', 'no address')),
    el('div', 'column', [...holderBoxes.values()]),
    el('div', 'column', proxies),
    el('div', 'column', groups.length ? groups : el('p', 'soft', noRoutesText), moreButton));
  wiresByDiagram.set(element, wires);
  return element;
}

// describePorts returns text such as "HTTP 80, HTTPS 443 (node 30443)".
function describePorts(balancer) {
  const listeners = balancer.listeners.length ? balancer.listeners : balancer.gateways.flatMap(gateway => gateway.listeners);
  return listeners.map(({protocol, port, nodePort}) => `${protocol} ${port}${nodePort ? ` (node ${nodePort})` : ''}`).join(', ');
}

function holderBox(balancer, address) {
  if (address.holder) return box('healthy', '', el('b', '', address.holder), el('small', '', address.interface));
  return balancer.ready ? box('unknown', '', 'none listed') : box(balancer.health, '', 'no holder');
}

// proxyBoxes makes a box for each proxy. If there is no proxy, it makes one box that says so.
function proxyBoxes(balancer) {
  if (!balancer.proxies.length) {
    const text = {Service: 'kube-proxy', Gateway: 'none listed'}[balancer.kind] ?? 'no proxy pod';
    return [box('unknown', '', text)];
  }
  return balancer.proxies.map(proxy => {
    const content = [el('b', '', proxy.node || 'no node'), el('small', '', proxy.name)];
    return proxy.serving ? box('healthy', 'serving', content) : box('down', 'not serving', content);
  });
}

// backendBox shows a backend with its endpoints. The backend is undefined for a route that has none.
function backendBox(key, backend) {
  if (!backend) return box('down', 'down', 'No backend', el('small', '', 'Clients get an error, or their connections are closed.'));
  if (backend.external) return box('unknown', 'external', el('b', '', backend.name), el('small', '', backend.external));
  const endpoints = backend.endpoints.map(endpoint => ({...endpoint, ...endpointStates[endpoint.state]})).sort(worstFirst);
  const readyCount = endpoints.filter(endpoint => endpoint.state === 'ready').length;
  const endpointLine = ({health, text, address, pod, node}) =>
    el('div', 'endpoint', mark(health, text), el('code', '', address), [pod, node].filter(Boolean).join(' on '));
  return box(backend.health, `${readyCount} of ${endpoints.length} ready`,
    el('b', '', backend.name),
    pagedList(`endpoints ${key} ${backend.name}`, endpoints, 4, 'endpoint', endpointLine),
    backend.faults.map(fault => faultLine(fault)));
}

// drawWires draws the wires of every diagram on the page.
// It measures all boxes before it changes the page, so that the browser computes the layout only once.
export function drawWires() {
  const diagrams = [...document.querySelectorAll('.path')];
  const layers = diagrams.map(wireLayer);
  diagrams.forEach((element, i) => {
    element.querySelector('.wires')?.remove();
    element.prepend(layers[i]);
  });
}

// wireLayer makes the SVG element with a diagram's wires. Each wire has the colour of the box that it leads to.
function wireLayer(element) {
  const origin = element.getBoundingClientRect();
  const layer = document.createElementNS(svgNamespace, 'svg');
  layer.setAttribute('class', 'wires');
  layer.setAttribute('aria-hidden', 'true');
  for (const [from, to] of wiresByDiagram.get(element)) {
    const health = to.classList[1];
    const wire = document.createElementNS(svgNamespace, 'path');
    wire.setAttribute('d', wireShape(origin, from.getBoundingClientRect(), to.getBoundingClientRect()));
    wire.setAttribute('class', health);
    // Healthy wires are drawn last, so they are on top where wires overlap.
    if (health === 'healthy') {
      layer.append(wire);
    } else {
      layer.prepend(wire);
    }
  }
  return layer;
}

// wireShape returns the SVG path from one rectangle to another: right, then up or down, then right again, with rounded corners.
// All wires between two columns have their vertical part halfway between the columns, so that many wires do not tangle.
function wireShape(origin, from, to) {
  const firstLineCentre = 17;
  const x1 = from.right - origin.left;
  const y1 = from.top + firstLineCentre - origin.top;
  const x2 = to.left - origin.left;
  const y2 = to.top + firstLineCentre - origin.top;
  const middle = (x1 + x2) / 2;
  const radius = Math.min(7, Math.abs(y2 - y1) / 2);
  const turn = radius * Math.sign(y2 - y1);
  return `M${x1} ${y1}H${middle - radius}q${radius} 0 ${radius} ${turn}V${y2 - turn}q0 ${turn} ${radius} ${turn}H${x2}`;
}
