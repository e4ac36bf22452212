// The filter. Each word in the box must match a route, its load balancer or its endpoints.
// A match has a score, and higher scores are shown first. The score 0 means no match.
import {isUnhealthy, worstFirst} from './dom.js';

// The scores of a word that is part of a text, that ends or begins at a name's boundaries, and that is a whole name.
const partial = 1;
const delimited = 2;
const exact = 1e6;

// parseURL returns the parts of a word such as https://shop.example.com/cart?id=1 or shop.example.com:8080, or else null.
function parseURL(word) {
  const hasScheme = /^[a-z][a-z0-9+]*:\/\//.test(word);
  if (!hasScheme && !/^[^/]+\.[^/]+\/|^[^/]+\.[^/]+:\d+$/.test(word)) return null;
  // A scheme that the browser does not know keeps it from dropping a port of 80 or 443.
  const url = URL.parse(`any://${hasScheme ? word.slice(word.indexOf('://') + 3) : word}`);
  if (!url?.hostname) return null;
  const path = url.pathname || (hasScheme ? '/' : '');
  return {host: url.hostname.replace(/^\[|\]$|\.$/g, ''), port: Number(url.port), path, hasScheme};
}

export function parseFilter(text) {
  return text.toLowerCase().split(/\s+/).filter(Boolean).map(word => ({word, url: parseURL(word)}));
}

function scoreTexts(word, texts) {
  let best = 0;
  for (const each of texts) {
    const text = String(each ?? '').toLowerCase();
    if (text === word) return exact;
    if (text.includes(word)) best = Math.max(best, text.split(/[\s/:,;"]+/).includes(word) ? delimited : partial);
  }
  return best;
}

function scoreHost(host, route) {
  if (route.host === host) return exact;
  return route.host?.startsWith('*.') && host.endsWith(route.host.slice(1)) ? exact / 2 : 0;
}

// scoreURL scores a route that could take a URL, with the most specific host and path highest. It is only a search.
// `berth explain` says which route does take a request.
function scoreURL(url, route, balancer) {
  // A client that connects to a node port names a port that no route has.
  const port = balancer.listeners.find(listener => listener.nodePort === url.port)?.port ?? url.port;
  if (url.port && route.ports.length && !route.ports.includes(port)) return 0;
  if (route.isUnserved) return 0;
  const isAddress = balancer.addresses.some(({address}) => address === url.host);
  if (route.isStream) return isAddress && url.port ? exact : 0;
  const hostScore = scoreHost(url.host, route) || (isAddress || !route.host && url.hasScheme ? partial : 0);
  const path = (route.path ?? '').toLowerCase();
  if (!hostScore || !url.path) return hostScore;
  if (url.path === path) return hostScore + path.length + 2;
  const prefix = path.replace(/\/$/, '');
  const isPrefix = route.pathType !== 'Exact' && `${url.path}/`.startsWith(`${prefix}/`);
  if (isPrefix) return hostScore + prefix.length + 1;
  // The page does not run a tenant's regular expressions, so such a route always counts as a possible match.
  return /[\\^$*+?()[|]/.test(path) ? hostScore : 0;
}

// scoreAll adds up the scores of the words. It returns 0 unless every word matches.
function scoreAll(words, scoreWord) {
  const scores = words.map(scoreWord);
  return scores.includes(0) ? 0 : scores.reduce((sum, score) => sum + score, partial);
}

const textsOfEndpoint = ({address, pod, node}) => [address, address.replace(/^\[|\]?:\d+$/g, ''), pod, node];

// scoreEndpoint is above 0 if any word names the endpoint. Such an endpoint is never folded away.
export const scoreEndpoint = (words, endpoint) => Math.max(0, ...words.map(({word}) => scoreTexts(word, textsOfEndpoint(endpoint))));

const textsOfFaults = faults => faults.flatMap(fault => [fault?.prefix, fault?.reason, fault?.message]);

// scoreText scores things that have no host of their own, such as findings. A URL matches them by its host.
export function scoreText(words, texts) {
  return scoreAll(words, ({word, url}) => scoreTexts(word, texts) || (url ? scoreTexts(url.host, texts) : 0));
}

function textsOfBalancer(balancer) {
  return [
    balancer.title, balancer.class, balancer.ingressClass,
    ...balancer.addresses.flatMap(Object.values),
    ...balancer.proxies.flatMap(proxy => [proxy.name, proxy.node]),
  ];
}

function scoreRoute(words, route, balancer, balancerTexts) {
  if (!words.length) return partial;
  const faultTexts = textsOfFaults([route.cause, ...route.faults]);
  const texts = [
    route.title, route.host, route.redirectTo, ...route.objects, ...route.notes, ...route.ports, ...faultTexts,
    ...route.backends.flatMap(({backend, target}) => [backend, target?.external, ...(target?.endpoints ?? []).flatMap(textsOfEndpoint)]),
  ];
  return scoreAll(words, ({word, url}) => Math.max(
    scoreTexts(word, texts),
    scoreTexts(word, balancerTexts) && partial,
    url ? scoreURL(url, route, balancer) : scoreHost(word, route),
    url && route.isUnserved ? scoreTexts(url.host, faultTexts) : 0));
}

const bestFirst = (a, b) => b.score - a.score || worstFirst(a, b);

// applyFilter returns the part of a model that matches. Each load balancer that is left keeps the number of all its routes.
export function applyFilter(model, words, onlyUnhealthy) {
  const isWanted = item => item.score > 0 && (!onlyUnhealthy || isUnhealthy(item.health));
  const filterRoutes = (routes, balancer, texts) =>
    routes.map(route => ({...route, score: scoreRoute(words, route, balancer, texts)})).filter(isWanted).sort(bestFirst);
  const balancers = model.balancers.map(balancer => {
    const texts = textsOfBalancer(balancer);
    const routes = filterRoutes(balancer.routes, balancer, texts);
    const score = Math.max(routes[0]?.score ?? 0, scoreText(words, [...texts, ...textsOfFaults(balancer.faults)]));
    return {...balancer, routes, score, routeCount: balancer.routes.length};
  });
  return {
    balancers: balancers.filter(isWanted).sort(bestFirst),
    unserved: filterRoutes(model.unserved, {listeners: [], addresses: []}, []),
  };
}
