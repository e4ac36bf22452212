// Shows traffic: its figures, and its graph of the last five minutes.
import {el, svg} from './dom.js';

// These are the size of a graph's step and its height, in the drawing's own units.
const stepWidth = 4;
const graphHeight = 30;

// shortNumber formats a number as `berth status` does, with no more decimal places than a reader needs.
export function shortNumber(value) {
  let digits = 0;
  if (value < 1) {
    digits = 2;
  } else if (value < 100) {
    digits = 1;
  }
  return value.toLocaleString('en', {maximumFractionDigits: digits});
}

const duration = milliseconds => milliseconds < 1000 ? `${shortNumber(milliseconds)} ms` : `${shortNumber(milliseconds / 1000)} s`;

// graph draws a bar for each step, with the errors at the bar's foot. The highest bar fills the graph.
export function graph(steps, unit) {
  const peak = Math.max(0, ...steps.map(step => step.requests));
  if (!peak) return null;
  // A bar is never too low to be seen, so one error among many requests still shows.
  const bar = (rate, i) => `M${i * stepWidth} ${graphHeight}v${-Math.max(1.5, graphHeight * rate / peak)}h${stepWidth - 1}V${graphHeight}z`;
  const bars = field => steps.map((step, i) => step[field] ? bar(step[field], i) : '').join('');
  const errorPeak = Math.max(...steps.map(step => step.errors));
  const label = `The last 5 minutes: up to ${shortNumber(peak)} ${unit}/s, and up to ${shortNumber(errorPeak)} errors/s`;
  const viewBox = `0 0 ${steps.length * stepWidth} ${graphHeight}`;
  return el('div', 'graph',
    svg('svg', {viewBox, preserveAspectRatio: 'none', role: 'img', 'aria-label': label},
      svg('title', {}, label), svg('path', {class: 'requests', d: bars('requests')}), svg('path', {class: 'errors', d: bars('errors')})),
    el('small', '', el('span', '', '5 min'), el('span', '', `peak ${shortNumber(peak)}/s`)));
}

const figure = (classes, value, label) => el('div', `figure ${classes}`, el('b', '', value), ' ', el('span', '', label));

// trafficPanel shows a route's traffic. Null traffic was not counted.
export function trafficPanel(traffic, unit) {
  if (!traffic) return el('div', 'traffic soft', 'traffic not checked');
  if (!traffic.requestsPerSecond) {
    const text = `no ${unit === 'req' ? 'requests' : 'connections'} in the last 30 s`;
    return el('div', 'traffic', el('div', 'figures soft', text), graph(traffic.graph, unit));
  }
  const details = [
    traffic.p95Milliseconds && `95% within ${duration(traffic.p95Milliseconds)}`,
    traffic.limitedPercent && `${shortNumber(traffic.limitedPercent)}% rate-limited`,
    ...Object.entries(traffic.errors).map(([cause, n]) => `${n.toLocaleString('en')} × ${cause}`),
  ];
  return el('div', 'traffic',
    el('div', 'figures',
      figure('', shortNumber(traffic.requestsPerSecond), `${unit}/s`),
      figure(traffic.errorPercent ? 'down' : '', `${shortNumber(traffic.errorPercent)}%`, 'errors'),
      traffic.meanMilliseconds && figure('', duration(traffic.meanMilliseconds), 'mean'),
      el('small', '', details.filter(Boolean).join(' · '))),
    graph(traffic.graph, unit));
}

// sumTraffic adds up the traffic of several routes.
export function sumTraffic(traffics) {
  const sum = {requests: 0, errors: 0, graph: []};
  for (const traffic of traffics) {
    sum.requests += traffic.requestsPerSecond;
    sum.errors += traffic.requestsPerSecond * traffic.errorPercent / 100;
    traffic.graph.forEach((step, i) => {
      sum.graph[i] = {requests: step.requests + (sum.graph[i]?.requests ?? 0), errors: step.errors + (sum.graph[i]?.errors ?? 0)};
    });
  }
  return sum;
}
