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

// This file identifies Google Cloud resources. All resources of a load balancer share a name prefix, by which the
// driver lists them. They also share a description, the mark, which proves that Berth created them.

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

// kinds lists the kinds in the order of creation. A resource refers only to resources of earlier kinds.
func kinds() []kind {
	return []kind{addresses, checks, groups, services, urlMaps, policies, certificates, httpProxies, httpsProxies, rules}
}

// ref is a resource's path in its project, such as global/urlMaps/shop.
type ref string

func global(k kind, name string) ref { return ref("global/" + string(k) + "/" + name) }

// refOf returns the ref in a resource's URL, or "" if link is not such a URL.
func refOf(link string) ref {
	_, rest, _ := strings.Cut(link, "/projects/")
	_, rest, _ = strings.Cut(rest, "/")
	return ref(rest)
}

func (r ref) name() string { return path.Base(string(r)) }
func (r ref) kind() kind   { return kind(path.Base(path.Dir(string(r)))) }

// zone returns the zone of a network endpoint group. Other kinds are global and have no zone.
func (r ref) zone() string { return path.Base(path.Dir(path.Dir(string(r)))) }

// object is a Google Cloud resource that Berth wants or has found.
type object struct {
	ref         ref
	description string
	// body is the client's type for the kind, such as *compute.UrlMap.
	body json.Marshaler
	// members are a group's endpoints.
	members []member
}

// member is an endpoint in a network endpoint group.
type member struct {
	// instance is the name of the endpoint's VM. It is empty if the class sets a hybrid zone, whose endpoints are bare IP
	// addresses.
	instance, address string
	port              int64
}

// inventory is a set of resources. An inventory that was read from a project has every resource with the owner's name
// prefix, including those that lack the owner's mark.
type inventory map[ref]*object

// dependencies lists the resources that the object refers to. They must be created before the object, and deleted after
// it.
func (o *object) dependencies() (used []ref) {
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

// servicesOf returns the sorted URLs of the backend services that the matchers use. The list may include "".
func servicesOf(matchers ...*compute.PathMatcher) (links []string) {
	for _, matcher := range matchers {
		links = append(links, matcher.DefaultService)
		for _, rule := range matcher.RouteRules {
			links = append(links, rule.Service)
			if rule.RouteAction != nil {
				for _, share := range rule.RouteAction.WeightedBackendServices {
					links = append(links, share.BackendService)
				}
			}
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}

// prefixOf returns the prefix of all of an owner's resource names. The prefix is a hash, since a name is too short to
// hold the owner. The mark spells the owner out.
func prefixOf(owner remoteapi.Owner) string {
	return "berth-" + digest(owner.Cluster, owner.LoadBalancer) + "-"
}

// markOf returns the ownership mark, which is the description of each of the owner's resources.
func markOf(owner remoteapi.Owner) string {
	return fmt.Sprintf("Managed by Berth. cluster=%s loadbalancer=%s", owner.Cluster, owner.LoadBalancer)
}

// digest hashes parts for use in a name. It keeps 80 bits, so that a tenant cannot choose a name that collides with
// another.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:10])
}

func encode(body json.Marshaler) []byte {
	text, _ := body.MarshalJSON() // MarshalJSON cannot fail for the client's types.
	return text
}

// ordered lists objects in the order of creation.
func (all inventory) ordered() []*object {
	order := kinds()
	// Ranks are doubled, to leave a place for the empty service just before the other backend services.
	rank := func(o *object) int {
		// Every URL map needs the empty service, so that service is created first in case the quota runs out.
		if o.ref.kind() == services && strings.HasSuffix(o.ref.name(), "-"+emptyRole) {
			return 2*slices.Index(order, services) - 1
		}
		return 2 * slices.Index(order, o.ref.kind())
	}
	return slices.SortedFunc(maps.Values(all), func(x, y *object) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x.ref, y.ref))
	})
}
