// The dashboard's main script. It polls state.json and findings.json, and draws the page again when either changes.
import {balancerCard} from './balancer.js';
import {count, el, faultLine, handleClicks, keyed, pagedList, update} from './dom.js';
import {applyFilter, parseFilter, scoreText} from './filter.js';
import {findingsSection} from './findings.js';
import {buildModel} from './model.js';
import {routeList} from './route.js';
import {summaryTiles} from './tiles.js';
import {drawWires} from './wires.js';

const pollInterval = 3000;
// The page asks this often for a doctor's report while its last one is out of date.
const urgentPollInterval = 500;

const byId = id => document.getElementById(id);
const formatTime = at => new Date(at).toLocaleTimeString();
const asSentence = text => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, '.');

// The server's last response for each of the two JSON files. Each has the fields value, at, error and faults.
const responses = {state: {}, findings: {}};

// notes says what the page cannot tell, and why.
function notes({trafficUnread, unseenRoutes}) {
  const unseen = `The page leaves out ${count(unseenRoutes ?? 0, 'served Ingress or route', 'served Ingresses or routes')}, ` +
    'because the operator could not be asked.';
  return [
    trafficUnread && faultLine({reason: 'Traffic is not checked', message: trafficUnread}),
    unseenRoutes && faultLine({reason: 'Routes are missing', message: unseen}),
  ];
}

function emptyText(state, model) {
  if (model.balancers.length || model.unserved.length) return 'Nothing matches the filter.';
  if (state.unseenRoutes) return 'None can be shown.';
  if (state.notShown.length) return 'Berth serves nothing in this namespace. Name your namespace with -n, or run: berth claim NAME';
  return 'None yet. Make one with: berth claim NAME';
}

// balancersSection lists the part of the model that matches the filter.
function balancersSection(state, model, shown, words) {
  return [
    pagedList('balancers', shown.balancers, 50, 'load balancer', (balancer, position) => balancerCard(balancer, position, words)),
    shown.unserved.length > 0 && keyed('unserved', el('div', 'card unserved',
      el('h3', '', 'Served by no load balancer'), el('div', 'body', routeList('unserved', shown.unserved, words)))),
    !shown.balancers.length && !shown.unserved.length && el('p', 'soft', emptyText(state, model)),
    (state.classlessGateways ?? []).filter(({message}) => scoreText(words, [message])).map(({message}) => el('p', 'soft', message)),
    state.notShown.map(text => el('small', '', `Not shown, for lack of rights: ${text}`)),
  ];
}

function draw() {
  const state = responses.state.value;
  if (!state) return;
  const words = parseFilter(byId('filter').value);
  const model = buildModel(state);
  const shown = applyFilter(model, words, byId('troubled').checked);
  byId('source').textContent = state.name;
  update(byId('summary'), summaryTiles(model, state.pools));
  update(byId('notes'), notes(state));
  update(byId('findings'), findingsSection(responses, words, [...shown.balancers.flatMap(balancer => balancer.routes), ...shown.unserved]));
  update(byId('balancers'), balancersSection(state, model, shown, words));
  drawWires();
}

// showFreshness shows when the state was read, and a banner if the last attempt to read it failed.
function showFreshness() {
  const {at, error} = responses.state;
  byId('freshness').className = `badge ${error ? 'down' : 'healthy'}`;
  byId('freshness').textContent = error ? 'Stale' : `Live · ${formatTime(at)}`;
  const age = at ? `This is the state of ${formatTime(at)}.` : 'There is nothing to show yet.';
  const text = error ? `${asSentence(error)} ${age}` : '';
  // A screen reader announces the banner whenever its text is set.
  if (byId('stale').textContent !== text) byId('stale').textContent = text;
  byId('stale').hidden = !error;
  document.body.classList.toggle('stale', Boolean(error));
}

// load fetches NAME.json, and draws the page if its content has changed.
// It waits while the page is hidden, so that the cluster is not read or probed for a page that nobody sees.
async function load(name, timeout) {
  while (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, {once: true}));
  const previous = responses[name];
  try {
    const response = await fetch(`${name}.json`, {signal: AbortSignal.timeout(timeout)});
    responses[name] = await response.json();
  } catch {
    // The command answers in time even while the cluster hangs, so this is the command's own failure.
    responses[name] = {...previous, error: 'the berth command that served this page does not answer; start it again'};
  }
  const contentOf = ({value, error, faults}) => JSON.stringify([value, error, faults]);
  if (contentOf(previous) !== contentOf(responses[name])) draw();
}

const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

// In both loops, the timeout is longer than the server waits for its own data.
async function pollState() {
  for (;;) {
    await load('state', 20_000);
    showFreshness();
    await sleep(pollInterval);
  }
}

// The doctor runs only after a state has been read, so that its report can be compared with that state's faults.
async function pollFindings() {
  for (let dueAt = 0; ; await sleep(urgentPollInterval)) {
    const {state, findings} = responses;
    const isOutdated = !findings.error && findings.faults !== state.faults;
    if (state.value && !state.error && (isOutdated || performance.now() >= dueAt)) {
      await load('findings', 70_000);
      dueAt = performance.now() + pollInterval;
    }
  }
}

handleClicks(draw);
byId('filter').addEventListener('input', draw);
byId('troubled').addEventListener('change', draw);
addEventListener('resize', drawWires);
addEventListener('keydown', event => {
  if (event.key === '/' && event.target !== byId('filter') && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId('filter').focus();
  }
});
pollState();
pollFindings();
