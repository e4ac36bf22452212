// Turns the server's overview into the lists that the page shows. The tiles, the filter and the cards all read these lists,
// so they cannot disagree. Every health comes from the server.

// The health and the text that are shown for each state of an endpoint.
export const endpointStates = {
  failing: {health: 'down', text: 'failing'},
  failingCheck: {health: 'down', text: 'fails its check'},
  notReady: {health: 'down', text: 'not ready'},
  lastResort: {health: 'degraded', text: 'last resort'},
  ready: {health: 'healthy', text: 'ready'},
};

const nameOf = object => object.namespace ? `${object.namespace}/${object.name}` : object.name;

// newRoute makes one row of a card: a path of an Ingress, a rule of a Gateway API route, a TCP or UDP listener, the default
// backend, or an object of which nothing is served. The source is the overview's entry, with its health, cause and traffic.
function newRoute(source, fields) {
  const route = {objects: [], notes: [], faults: [], unit: 'req', ...source, ...fields};
  return {...route, ports: route.ports ?? [], backends: route.backends ?? []};
}

const onlyBackend = backend => backend ? [{backend, percent: 100}] : [];

// unservedRoute stands for an object that has faults, and no route in the route table.
function unservedRoute(object, faults, health = 'down') {
  return newRoute({}, {title: object, objects: [object], faults, health, isUnserved: true});
}

function routesOfIngresses(balancer) {
  const byPath = new Map();
  for (const ingress of balancer.ingresses) {
    const object = `Ingress ${nameOf(ingress)}`;
    if (!ingress.routes.length && ingress.faults.length) byPath.set(object, unservedRoute(object, ingress.faults, ingress.health));
    for (const each of ingress.routes) {
      // An Ingress and its canary both list the route that they share.
      const key = JSON.stringify([each.host, each.path, each.pathType]);
      const backends = each.backends?.length ? each.backends : onlyBackend(each.backend);
      const route = byPath.get(key) ?? newRoute(each, {title: (each.host || '*') + each.path, notes: [each.pathType], backends});
      route.objects.push(object);
      route.faults.push(...ingress.faults);
      byPath.set(key, route);
    }
  }
  return [...byPath.values()];
}

function routesOfGateway(gateway) {
  return gateway.routes.flatMap(route => {
    const object = `${route.kind} ${nameOf(route)}`;
    if (!route.rules.length) return route.faults.length ? [unservedRoute(object, route.faults, route.health)] : [];
    const protocol = {TCPRoute: 'TCP', UDPRoute: 'UDP'}[route.kind];
    return route.rules.map(rule => newRoute(rule, {
      title: protocol && rule.ports?.length ? `${protocol} ${rule.ports.join(', ')}` : rule.match,
      objects: [object],
      notes: [`Gateway ${gateway.name}`],
      faults: route.faults,
      redirectTo: rule.redirect && (rule.redirectTo || 'to another URL'),
      unit: protocol || route.kind === 'TLSRoute' ? 'conn' : 'req',
      isStream: Boolean(protocol),
    }));
  });
}

function routesOfListeners(balancer) {
  // A listener that a Gateway opened has no backend of its own, and is shown through the Gateway's routes.
  const isGatewayPort = port => balancer.gateways.some(gateway => gateway.listeners.some(listener => listener.port === port));
  return balancer.listeners
    .filter(listener => listener.protocol !== 'HTTP' && listener.protocol !== 'HTTPS')
    .filter(listener => listener.backend || !isGatewayPort(listener.port))
    .map(listener => newRoute(listener, {
      title: `${listener.protocol} ${listener.port}`,
      notes: [listener.name && `listener ${listener.name}`],
      health: listener.health || 'down',
      ports: [listener.port],
      backends: onlyBackend(listener.backend),
      unit: 'conn',
      isStream: true,
    }));
}

// listRoutes lists a load balancer's routes. Each entry of a route's backends gets the backend itself as its target.
function listRoutes(balancer) {
  const backends = new Map(balancer.backends.map(backend => [backend.name, backend]));
  const routes = [...routesOfIngresses(balancer), ...balancer.gateways.flatMap(routesOfGateway), ...routesOfListeners(balancer)];
  if (balancer.defaultBackend) {
    const health = backends.get(balancer.defaultBackend)?.health ?? 'down';
    routes.push(newRoute({}, {title: 'anything else', notes: ['default backend'], health, backends: onlyBackend(balancer.defaultBackend)}));
  }
  const byTitle = Map.groupBy(routes, route => route.title);
  return routes.map(route => ({
    ...route,
    key: JSON.stringify([route.title, route.objects, route.notes, route.ports]),
    // The route's health is what the proxies see. Clients may not even reach the proxies of a load balancer that is not ready.
    isCutOff: !balancer.ready && route.health !== 'down',
    isTitleShared: byTitle.get(route.title).length > 1,
    backends: route.backends.map(share => ({...share, target: backends.get(share.backend)})),
  }));
}

// listFaults lists the faults that belong to no route: those of the load balancer, its Gateways and its closed ports.
function listFaults(balancer, routes) {
  const faults = [
    ...balancer.faults,
    ...balancer.gateways.flatMap(gateway => gateway.faults.map(fault => ({...fault, prefix: `Gateway ${nameOf(gateway)}`}))),
  ];
  const shown = new Set([...faults, ...routes.map(route => route.cause)].map(fault => fault?.message));
  return [...faults, ...balancer.listeners.map(listener => listener.cause).filter(cause => cause && !shown.has(cause.message))];
}

// buildModel returns the load balancers with their routes, and the routes that no load balancer serves.
export function buildModel(state) {
  const balancers = state.loadBalancers.map(balancer => {
    const routes = listRoutes(balancer);
    return {...balancer, title: nameOf(balancer), routes, faults: listFaults(balancer, routes)};
  });
  const unserved = (state.unserved ?? [])
    .map(each => unservedRoute(`${each.kind} ${nameOf(each)}`, each.faults))
    .map(route => ({...route, key: route.title}));
  return {balancers, unserved};
}
