package gcp

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// kind is a collection's name in the API.
type kind string

const (
	addresses    kind = "addresses"
	checks       kind = "healthChecks"
	groups       kind = "networkEndpointGroups"
	services     kind = "backendServices"
	urlMaps      kind = "urlMaps"
	policies     kind = "sslPolicies"
	certificates kind = "sslCertificates"
	httpProxies  kind = "targetHttpProxies"
	httpsProxies kind = "targetHttpsProxies"
	rules        kind = "forwardingRules"
)

// kinds is the order of creation: each refers only to those before it.
func kinds() []kind {
	return []kind{addresses, checks, groups, services, urlMaps, policies, certificates, httpProxies, httpsProxies, rules}
}

// ref is a resource's path in its project, such as global/urlMaps/shop.
type ref string

func global(k kind, name string) ref { return ref("global/" + string(k) + "/" + name) }

// refOf reads a resource's URL.
func refOf(link string) ref {
	_, rest, _ := strings.Cut(link, "/projects/")
	_, rest, _ = strings.Cut(rest, "/")
	return ref(rest)
}

func (r ref) name() string { return path.Base(string(r)) }
func (r ref) kind() kind   { return kind(path.Base(path.Dir(string(r)))) }

// zone is only for a group.
func (r ref) zone() string { return path.Base(path.Dir(path.Dir(string(r)))) }

// object is a resource, wanted or found.
type object struct {
	ref         ref
	description string
	// body is the client's type for the kind, such as *compute.UrlMap.
	body json.Marshaler
	// members are a group's endpoints.
	members []member
}

type member struct {
	instance, address string
	port              int64
}

// inventory is what a project has under an owner's names, marked or not.
type inventory map[ref]*object

// uses lists what must exist before the object does, and outlast it.
func (o *object) uses() (used []ref) {
	var links []string
	switch body := o.body.(type) {
	case *compute.BackendService:
		links = slices.Clone(body.HealthChecks)
		for _, backend := range body.Backends {
			links = append(links, backend.Group)
		}
	case *compute.UrlMap:
		links = append(servicesOf(body.PathMatchers...), body.DefaultService)
	case *compute.TargetHttpProxy:
		links = []string{body.UrlMap}
	case *compute.TargetHttpsProxy:
		links = append([]string{body.UrlMap, body.SslPolicy}, body.SslCertificates...)
	case *compute.ForwardingRule:
		links = []string{body.Target, body.IPAddress}
	}
	for _, link := range links {
		if r := refOf(link); r != "" {
			used = append(used, r)
		}
	}
	return used
}

func servicesOf(matchers ...*compute.PathMatcher) (links []string) {
	for _, matcher := range matchers {
		links = append(links, matcher.DefaultService)
		for _, rule := range matcher.RouteRules {
			if links = append(links, rule.Service); rule.RouteAction != nil {
				for _, share := range rule.RouteAction.WeightedBackendServices {
					links = append(links, share.BackendService)
				}
			}
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}

// prefixOf starts all of an owner's names. A name has no room for the owner itself, so the mark has that.
func prefixOf(owner remoteapi.Owner) string {
	return "berth-" + digest(owner.Cluster, owner.LoadBalancer) + "-"
}

// markOf is the description of all that an owner has.
func markOf(owner remoteapi.Owner) string {
	return fmt.Sprintf("Managed by Berth. cluster=%s loadbalancer=%s", owner.Cluster, owner.LoadBalancer)
}

// digest has 80 bits, since tenants choose the names that go into it.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:10])
}

func encode(body json.Marshaler) []byte {
	text, _ := body.MarshalJSON() // The client's types hold nothing that JSON cannot.
	return text
}

// ordered lists objects in the order of creation.
func (all inventory) ordered() []*object {
	order := kinds()
	rank := func(o *object) int {
		// Every URL map needs the empty service, so it gets the quota before a backend's does.
		if o.ref.kind() == services && strings.HasSuffix(o.ref.name(), "-"+emptyRole) {
			return 2*slices.Index(order, services) - 1
		}
		return 2 * slices.Index(order, o.ref.kind())
	}
	return slices.SortedFunc(maps.Values(all), func(x, y *object) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x.ref, y.ref))
	})
}
