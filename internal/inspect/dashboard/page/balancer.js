// Draws the card of one load balancer: a diagram of its addresses, holders and proxies, and below that its routes.
import {badge, collapsible, count, el, faultLine, mark, pagedList} from './dom.js';
import {boxTitle, routeList} from './route.js';
import {box, diagram} from './wires.js';

const heading = text => el('div', 'heading', text);

// balancerCard shows a load balancer that applyFilter has returned. The first twelve cards start open.
export function balancerCard(balancer, position, words) {
  const key = `${balancer.kind} ${balancer.title}`;
  const matchedCount = balancer.routes.length < balancer.routeCount ? `${balancer.routes.length} of ` : '';
  const details = [
    !balancer.ready && balancer.reason,
    balancer.kind === 'LoadBalancerClaim' ? 'claim' : balancer.kind,
    balancer.class && `class ${balancer.class}`,
    balancer.addresses.map(({address}) => address).join(', '),
    matchedCount + count(balancer.routeCount, 'route'),
    balancer.otherIngresses && `${count(balancer.otherIngresses, 'Ingress', 'Ingresses')} of other namespaces`,
  ];
  const title = [el('b', '', balancer.title), ' ', badge(balancer.health), ' ', el('span', 'soft', details.filter(Boolean).join(' · '))];
  // A card that the reader has closed must not hide what the filter finds, so each filter has its own choices.
  const cardKey = [key, ...words.map(({word}) => word)].join(' ');
  return collapsible(cardKey, 'card balancer', position < 12, title, () => el('div', 'body',
    pagedList(`faults ${key}`, balancer.faults, 3, 'fault', fault => faultLine(fault, balancer.ready ? 'degraded' : 'down')),
    frontDiagram(balancer),
    el('div', 'row headings', heading('Routes'), heading('Backends')),
    routeList(key, balancer.routes, words),
    !balancer.routes.length && el('p', 'soft', balancer.routeCount ? 'No route matches.' : 'No routes.')));
}

// frontDiagram shows how traffic gets from the addresses to the proxies.
function frontDiagram(balancer) {
  const addresses = balancer.addresses.map((address, i) => ({...address, id: `address${i}`}));
  const addressBoxes = addresses.map(({id, address, pool}) => box(balancer.ready ? 'healthy' : balancer.health, {id},
    el('b', '', address), pool && el('span', 'soft', ` pool ${pool}`), el('small', '', describePorts(balancer))));
  const holderBoxes = [...Map.groupBy(addresses, address => address.holder).values()]
    .map((held, i) => holderBox(balancer, held[0], {id: `holder${i}`, from: held.map(address => address.id)}));
  return diagram('front',
    el('div', 'column addresses', heading('Address'), addressBoxes.length ? addressBoxes : box('down', {}, 'no address')),
    el('div', 'column holders', heading('Holder'), holderBoxes),
    el('div', 'column proxies', heading('Proxies'), proxyBoxes(balancer, {from: holderBoxes.map(holder => holder.dataset.id)})));
}

// describePorts returns content such as "HTTP 80, HTTPS 443 (node 30443)". It marks a port that could not be opened.
function describePorts(balancer) {
  const listeners = balancer.listeners.length ? balancer.listeners : balancer.gateways.flatMap(gateway => gateway.listeners);
  return listeners.map(({protocol, port, nodePort, cause}, i) => {
    const text = `${protocol} ${port}${nodePort ? ` (node ${nodePort})` : ''}`;
    return [i > 0 && ', ', cause?.reason === 'ListenerClosed' ? mark('down', `${text} is closed`) : text];
  });
}

function holderBox(balancer, address, wiring) {
  if (address.holder) return box('healthy', wiring, el('b', '', address.holder), el('small', '', address.interface));
  return balancer.ready ? box('unknown', wiring, 'none listed') : box(balancer.health, wiring, 'no holder');
}

// proxyBoxes makes a box for each proxy. If there is no proxy, it makes one box that says so.
function proxyBoxes(balancer, wiring) {
  if (!balancer.proxies.length) {
    return box('unknown', wiring, {Service: 'kube-proxy', Gateway: 'none listed'}[balancer.kind] ?? 'no proxy pod');
  }
  return balancer.proxies.map(({name, node, serving}) => {
    const health = serving ? 'healthy' : 'down';
    const title = boxTitle(el('b', '', node || 'no node'), mark(health, serving ? 'serving' : 'not serving'));
    return box(health, wiring, title, el('small', '', name));
  });
}
