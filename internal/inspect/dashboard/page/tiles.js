// Draws the tiles at the top of the page. They count everything in the model, whatever the filter hides.
import {el, faultLine, healthWords, mark, plural, svg} from './dom.js';
import {endpointStates} from './model.js';
import {graph, shortNumber, sumTraffic} from './traffic.js';

function tile(classes, value, label, ...content) {
  return el('div', `card ${classes}`, el('div', '', el('b', 'total', value), ' ', label), content);
}

// countTile shows how many things of one kind are in each state. states has the {health, text} of each, from worst to best.
function countTile(classes, noun, things, states, warning = null) {
  const marks = Object.entries(states).map(([state, {health, text}]) => {
    const n = things.filter(thing => thing === state).length;
    const isAllWell = n === things.length && health === 'healthy' && !warning;
    return n > 0 && [mark(health, isAllWell ? `all ${text}` : `${n.toLocaleString('en')} ${text}`), ' '];
  });
  return tile(classes, things.length.toLocaleString('en'), plural(things.length, noun), el('div', 'marks', marks), warning);
}

function trafficTile(routes) {
  const counted = routes.filter(route => route.traffic && route.unit === 'req');
  if (!counted.length) return null;
  const sum = sumTraffic(counted.map(route => route.traffic));
  const errorPercent = Math.max(0.01, 100 * sum.errors / sum.requests);
  const errors = sum.errors ? mark('down', `${shortNumber(errorPercent)}% errors`) : mark('healthy', 'no errors');
  return tile('requests', shortNumber(sum.requests), ['req/s ', sum.requests > 0 && errors], graph(sum.graph, 'req'));
}

function poolTile(pool) {
  const free = pool.free > 1e9 ? 'billions' : pool.free.toLocaleString('en');
  const usedBar = svg('rect', {height: '100%', width: `${100 * pool.used / (pool.used + pool.free || 1)}%`});
  return tile('pool', String(pool.used), `used in pool ${pool.name}`,
    svg('svg', {class: 'bar', 'aria-hidden': true}, usedBar),
    el('small', '', `${free} free · ${pool.ranges.join(', ')}`),
    pool.faults.map(fault => faultLine(fault)));
}

// listEndpointStates returns the state of each endpoint. An endpoint of several backends counts once, with its worst state.
function listEndpointStates(balancers) {
  const endpoints = balancers.flatMap(balancer => balancer.backends).flatMap(backend => backend.endpoints);
  return [...Map.groupBy(endpoints, endpoint => endpoint.address).values()]
    .map(same => Object.keys(endpointStates).find(state => same.some(endpoint => endpoint.state === state)));
}

export function summaryTiles({balancers, unserved}, pools) {
  const healths = Object.fromEntries(Object.entries(healthWords).map(([health, text]) => [health, {health, text}]));
  const routes = [...balancers.flatMap(balancer => balancer.routes), ...unserved];
  const cutOff = routes.filter(route => route.isCutOff).length;
  const cutOffWarning = cutOff && el('p', 'fault down', `${cutOff.toLocaleString('en')} on a load balancer that is not ready`);
  return [
    countTile('balancers', 'load balancer', balancers.map(balancer => balancer.health), healths),
    countTile('routes', 'route', routes.map(route => route.health), healths, cutOffWarning),
    countTile('endpoints', 'endpoint', listEndpointStates(balancers), endpointStates),
    trafficTile(routes),
    pools.map(poolTile),
  ];
}
