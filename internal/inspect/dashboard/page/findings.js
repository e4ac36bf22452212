// Draws the findings of the doctor and of `berth run`.
import {badge, collapsible, count, el, pagedList} from './dom.js';
import {scoreText} from './filter.js';

// findingCard shows one finding. The first two cards start open.
function findingCard(finding, position, isOutdated) {
  let health = finding.severity === 'problem' ? 'down' : 'degraded';
  if (isOutdated) health = 'unknown';
  const title = [
    badge(health, finding.severity), ' ', el('b', '', finding.object), ' ', el('span', '', finding.summary), ' ',
    el('code', 'soft', finding.check),
  ];
  const key = `finding ${finding.check} ${finding.object} ${finding.summary}`;
  return collapsible(key, `card finding ${health}`, position < 2, title, () => el('dl', '',
    el('dt', '', 'Evidence'),
    el('dd', '', (finding.evidence ?? []).map(line => el('div', '', line))),
    finding.remedy && [el('dt', '', 'Remedy'), el('dd', '', el(finding.remedy.includes('\n') ? 'pre' : 'div', '', finding.remedy))]));
}

// objectsOf returns the names by which findings refer to some routes' objects and Services.
function objectsOf(routes) {
  return new Set(routes.flatMap(route => [...route.objects, ...route.backends.map(({backend}) => `Service ${backend.split(':')[0]}`)]));
}

// findingsSection lists the findings, with problems before warnings. responses has the server's two last responses.
// The filter keeps a finding that matches its words, or that is about one of the routes that are shown.
export function findingsSection(responses, words, shownRoutes) {
  const {value: report, error} = responses.findings;
  // A fault has appeared or gone since the doctor ran, so its findings may no longer be true.
  const isOutdated = Boolean(report) && responses.findings.faults !== responses.state.faults;
  const all = [...responses.state.value.findings ?? [], ...report?.findings ?? []];
  const shownObjects = objectsOf(words.length ? shownRoutes : []);
  const shown = all.filter(({check, object, summary, evidence}) =>
    shownObjects.has(object) || scoreText(words, [check, object, summary, ...evidence ?? []]));
  shown.sort((a, b) => (b.severity === 'problem') - (a.severity === 'problem'));
  const notChecked = report?.notChecked ?? [];
  return [
    error && el('p', 'fault down', `The doctor could not run${report ? ', so its findings are old' : ''}: ${error}`),
    !error && !all.length && (report && !isOutdated
      ? badge('healthy', 'The doctor found nothing wrong')
      : badge('unknown', 'The doctor is running its checks…')),
    pagedList('findings', shown, 5, 'finding', (finding, position) => findingCard(finding, position, isOutdated)),
    !error && isOutdated && all.length > 0 && el('small', '', 'A fault has changed, so the doctor is checking again…'),
    shown.length < all.length && el('p', 'soft', `The filter hides ${count(all.length - shown.length, 'finding')}.`),
    pagedList('not checked', notChecked, 3, 'note', text => el('small', '', `Not checked: ${text}`)),
  ];
}
