// Draws one route: a box with its health, cause and traffic, and beside it a box for each of its backends.
import {el, faultLine, keyed, mark, pagedList, worstFirst} from './dom.js';
import {scoreEndpoint} from './filter.js';
import {endpointStates} from './model.js';
import {shortNumber, trafficPanel} from './traffic.js';
import {box, diagram} from './wires.js';

const fromRoute = {from: ['route']};

export const boxTitle = (title, status) => el('div', 'title', el('div', '', title), status);

// routeList draws routes that applyFilter has sorted. words are the filter's words.
export function routeList(key, routes, words) {
  // An object's faults are shown with its first route, and with any other that fails for no cause of its own.
  const explained = new Set();
  return pagedList(`routes ${key}`, routes, 8, 'route', route => {
    const showsFaults = !explained.has(String(route.objects)) || route.health === 'down' && !route.cause;
    explained.add(String(route.objects));
    const rowKey = `${key} ${route.key}`;
    return keyed(rowKey, diagram('row', routeBox(rowKey, route, showsFaults), el('div', 'column', targetBoxes(rowKey, route, words))));
  });
}

function routeBox(key, route, showsFaults) {
  const ports = !route.isStream && route.ports.length > 0 && `${route.ports.length > 1 ? 'ports' : 'port'} ${route.ports.join(', ')}`;
  const notes = route.isUnserved ? [] : [...route.objects, ...route.notes, !route.isTitleShared && ports];
  const severity = route.health === 'down' ? 'down' : 'degraded';
  return box(route.health, {id: 'route'},
    boxTitle(el('b', 'route', route.title, route.isTitleShared && ports && el('span', 'soft', ` on ${ports}`)), mark(route.health)),
    el('small', '', notes.filter(Boolean).join(' · ')),
    !route.isUnserved && trafficPanel(route.traffic, route.unit),
    route.isCutOff && el('p', 'fault down', 'The load balancer is not ready, so clients may not reach this route.'),
    route.cause && faultLine(route.cause, severity),
    certificateLine(route),
    showsFaults && pagedList(`faults ${key}`, route.faults, 3, 'fault', fault => faultLine(fault, severity)));
}

// certificateLine warns of a certificate that expires soon, or that is invalid while the route shows another cause.
function certificateLine({certificate, cause}) {
  if (!certificate || cause?.reason === 'CertificateExpired') return null;
  const verb = new Date(certificate.notAfter) < new Date() ? 'expired' : 'expires';
  const message = `certificate ${certificate.name} ${verb} on ${certificate.notAfter.slice(0, 10)}`;
  return faultLine({reason: 'CertificateExpiring', message});
}

function targetBoxes(key, route, words) {
  if (route.isUnserved) return box('down', fromRoute, el('b', '', 'Not served'));
  if (route.redirectTo) return box(route.health, fromRoute, el('b', '', 'Redirect'), ' ', route.redirectTo);
  if (!route.backends.length) return noBackendBox(null);
  return route.backends.map((share, i) => {
    const percent = route.backends.length > 1 && el('span', 'share', `${shortNumber(share.percent ?? 0)}%`);
    return share.target ? backendBox(`${key} ${i}`, share, percent, route, words) : noBackendBox(percent);
  });
}

function noBackendBox(percent) {
  return box('down', fromRoute, boxTitle([percent, ' ', el('b', '', 'No backend')]),
    el('small', '', 'Clients get an error, or their connections are closed.'));
}

// backendBox shows one of a route's backends, with its endpoints.
function backendBox(key, {target: backend, canary}, percent, route, words) {
  const title = [percent, ' ', el('b', '', backend.name)];
  // A team cannot see the endpoints of another namespace's Service.
  const isElsewhere = !backend.endpoints.length && !backend.faults.length;
  const place = backend.external ? `external name ${backend.external}` : isElsewhere && 'in another namespace';
  const note = el('small', '', [canary, place].filter(Boolean).join(' · '));
  if (place) return box(backend.health, fromRoute, boxTitle(title, mark(backend.health)), note);

  const endpoints = backend.endpoints
    .map(endpoint => ({...endpoint, ...endpointStates[endpoint.state], score: scoreEndpoint(words, endpoint)}))
    .sort((a, b) => b.score - a.score || worstFirst(a, b));
  const readyCount = endpoints.filter(endpoint => endpoint.state === 'ready').length;
  const status = `${readyCount} of ${endpoints.length} ready${backend.health === 'unknown' ? ', not checked' : ''}`;
  const endpointLine = ({health, text, address, pod, node, cause, score}) => el('div', `endpoint ${score ? 'found' : ''}`,
    boxTitle([el('code', '', address), ' ', [pod, node].filter(Boolean).join(' on ')], mark(health, text)),
    cause && cause.message !== route.cause?.message && faultLine(cause, health));
  return box(backend.health, fromRoute,
    boxTitle(title, mark(backend.health, status)),
    note,
    pagedList(`endpoints ${key}`, endpoints, 4, 'endpoint', endpointLine),
    backend.faults.map(fault => faultLine(fault, backend.health === 'down' ? 'down' : 'degraded')));
}
