package routing

// Reach says which routes of no virtual host a request for one host could meet, whatever its path.
// A route's access rule must affect no other request.
type Reach struct {
	exact, wildcard *site
}

// Reach takes a Host header, or a route's host.
func (m *Matcher) Reach(authority string) Reach {
	exact, wildcard := m.hosts.Find(authority)
	return Reach{exact: exact, wildcard: wildcard}
}

// Includes takes a route of the host itself, of the wildcard over it, or of no host. It follows the order of Matcher.Match.
func (r Reach) Includes(route *Route) bool {
	var fallback *entry
	usable := func(on *site, owner string) bool {
		if fallback != nil {
			return owner == fallback.owner
		}
		return on == nil || on != r.wildcard || r.exact == nil || r.exact.hasOwner(owner)
	}
	closer, own := [...]*site{r.exact, r.wildcard}, (*site)(nil)
	switch {
	case route.Path.Type == PathPassthrough:
		return false
	case route.Host == "":
	case route.Host[0] == '*':
		closer[1], own = nil, r.wildcard
	default:
		closer, own = [2]*site{}, r.exact
	}
	for _, s := range closer {
		if s == nil {
			continue
		}
		if s.root != nil && usable(s, s.root.owner) {
			return false
		}
		if fallback == nil && s.fallback != nil && usable(s, s.fallback.owner) {
			fallback = s.fallback
		}
	}
	return usable(own, route.Owner) && (fallback == nil || route.Path.Type != PathFallback)
}

// HostsOver lists the hosts whose routes of no virtual host can serve a host, the closest first.
func HostsOver(host string) []string {
	switch {
	case host == "":
		return []string{""}
	case host[0] == '*':
		return []string{host, ""}
	}
	return []string{host, WildcardOver(host), ""}
}
