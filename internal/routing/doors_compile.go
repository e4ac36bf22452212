package routing

import (
	"maps"
	"slices"
)

// CompileDoors takes the matcher of the same table.
func CompileDoors(table *Table, plain *Matcher) *Doors {
	return new(Doors).WithRoutes(GroupsOf(table.Routes), nil, plain).WithHosts(table.Listeners, table.VirtualHosts)
}

// WithHosts returns doors for the same routes, on other listeners and virtual hosts.
func (d *Doors) WithHosts(listeners []Listener, hosts map[string]VirtualHost) *Doors {
	next := &Doors{ports: map[portKey]*port{}, plain: d.plain, sites: d.sites.Fork()}
	on := func(number uint16, protocol Protocol) *port {
		key := portKey{number, protocol == UDP}
		if next.ports[key] == nil {
			next.ports[key] = &port{}
		}
		return next.ports[key]
	}
	for _, listener := range listeners {
		if listener.OnlyVirtualHosts {
			on(listener.Port, listener.Protocol).exclusive = true
		}
	}
	none := &names[doorSite]{}
	// Of two for one name on one port, the first by name wins.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(hosts))) {
		door := &Door{Name: name, VirtualHost: hosts[name], sites: d.sites.Get(name)}
		if door.sites == nil {
			door.sites = none
		}
		on(door.Port, door.Protocol).doors.byHost.Set(nameKey(door.Host), door)
	}
	return next
}

// WithRoutes returns doors in which some groups have other routes. It takes the virtual hosts
// that the doors were last given, and the next table's matcher.
func (d *Doors) WithRoutes(changed Groups, hosts map[string]VirtualHost, plain *Matcher) *Doors {
	next := &Doors{ports: map[portKey]*port{}, plain: plain, sites: d.sites.Fork()}
	maps.Copy(next.ports, d.ports)
	forked, known := map[string]*names[doorSite]{}, expressions{}
	for group, routes := range changed {
		name := group.VirtualHost
		if name == "" {
			continue
		}
		if forked[name] == nil {
			forked[name] = &names[doorSite]{}
			if earlier := d.sites.Get(name); earlier != nil {
				forked[name].byHost = earlier.byHost.Fork()
			}
		}
		if earlier := forked[name].byHost.Get(group.Host); earlier != nil {
			maps.Copy(known, earlier.expressions)
		}
		if site := compileDoorSite(routes, known); site != nil {
			forked[name].byHost.Set(group.Host, site)
		} else {
			forked[name].byHost.Delete(group.Host)
		}
	}
	for name, sites := range forked {
		if sites.byHost.Len() > 0 {
			next.sites.Set(name, sites)
		} else {
			next.sites.Delete(name)
		}
		host, found := hosts[name]
		key := portKey{host.Port, host.Protocol == UDP}
		on := next.ports[key]
		if !found || on.doors.byHost.Get(nameKey(host.Host)).Name != name {
			continue
		}
		on = &port{doors: names[Door]{on.doors.byHost.Fork()}, exclusive: on.exclusive}
		on.doors.byHost.Set(nameKey(host.Host), &Door{Name: name, VirtualHost: host, sites: sites})
		next.ports[key] = on
	}
	return next
}

// compileDoorSite compiles only the expressions that are not known, and adds those.
func compileDoorSite(routes []Named, known expressions) (site *doorSite) {
	var used expressions
	compile := func(value string) (*Expression, error) {
		if known[value] == nil {
			compiled, err := wholeExpression(value)
			if err != nil {
				return nil, err
			}
			known[value] = compiled
		}
		if used == nil {
			used = expressions{}
		}
		used[value] = known[value]
		return known[value], nil
	}
	for _, route := range routes {
		if c := compileCandidate(route.Name, route.Route, compile); c != nil {
			if site == nil {
				site = &doorSite{}
			}
			site.add(c, route.Route)
			site.expressions = used
		}
	}
	return site
}
