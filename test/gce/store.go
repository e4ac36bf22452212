package gce

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

type endpoint struct {
	Instance  string `json:"instance,omitempty"`
	IPAddress string `json:"ipAddress"`
	Port      int    `json:"port"`
}

func (e endpoint) address() string { return net.JoinHostPort(e.IPAddress, strconv.Itoa(e.Port)) }

// write applies one write method to the stored resources, and then updates the data plane.
func (p *Project) write(action, target string, body Resource) *apiError {
	old := p.resources[target]
	if old == nil && action != "insert" {
		return notFound(target)
	}
	defer p.syncDataPlane()
	switch action {
	case "insert":
		if old != nil {
			return &apiError{
				http.StatusConflict,
				"alreadyExists",
				"RESOURCE_ALREADY_EXISTS",
				"The resource '" + target + "' already exists",
			}
		}
		if limit, limited := p.quotas[collectionOf(target)]; limited && len(p.pathsIn(collectionOf(target))) >= limit {
			return QuotaExceeded.toAPIError()
		}
		return p.save(target, body)
	case "update", "patch":
		if old["fingerprint"] != nil && body["fingerprint"] == nil {
			return invalid("Required field 'resource.fingerprint' not specified")
		}
		if old["fingerprint"] != body["fingerprint"] {
			return StaleFingerprint.toAPIError()
		}
		if action == "patch" {
			body = merge(as[Resource](old), body)
		}
		return p.save(target, body)
	case "setUrlMap", "setSslCertificates", "setSslPolicy", "setTarget":
		if action == "setTarget" && collectionOf(stringField(body, "target")) != collectionOf(stringField(old, "target")) {
			return invalid("the new target must be of the old one's type")
		}
		return p.save(target, merge(as[Resource](old), body))
	case "attachNetworkEndpoints", "detachNetworkEndpoints":
		return p.changeEndpoints(target, as[[]endpoint](body["networkEndpoints"]), action == "attachNetworkEndpoints")
	case "delete":
		for name, other := range p.resources {
			if slices.Contains(references(other), target) || old["address"] != nil && other["IPAddress"] == old["address"] {
				failed := InUse.toAPIError()
				failed.message = fmt.Sprintf("The resource '%s' is already being used by '%s'", target, name)
				return failed
			}
		}
		p.drop(target)
		return nil
	}
	return invalid("%s is not modelled", action)
}

// merge applies a patch to old and returns old. Nested objects are merged, and other values are replaced.
func merge(old, patch Resource) Resource {
	for field, value := range patch {
		inner, isObject := value.(Resource)
		if was, wasObject := old[field].(Resource); isObject && wasObject {
			value = merge(was, inner)
		}
		old[field] = value
	}
	return old
}

// pathsIn returns the sorted paths of the resources in a collection.
func (p *Project) pathsIn(collection string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.resources)), func(each string) bool {
		return collectionOf(each) != collection
	})
}

// save validates a resource's name, references and values, and then stores it.
func (p *Project) save(target string, resource Resource) *apiError {
	if name := stringField(resource, "name"); name != path.Base(target) || len(name) > 63 ||
		!matches(`[a-z]([-a-z0-9]*[a-z0-9])?`, name) {
		return invalid("Invalid value for field 'resource.name': %q", name)
	}
	var failed *apiError
	eachLink(resource, func(field, link string) {
		if to, whole := strings.CutPrefix(link, linkPrefix); !whole || !strings.Contains(linkFields()[field], collectionOf(to)) {
			failed = invalid("Invalid value for field '%s': %q is not the URL of one of the project's %s", field, link,
				linkFields()[field])
		} else if p.resources[to] == nil {
			failed = notFound(to)
		}
	})
	if failed != nil {
		return failed
	}
	if address := p.resources[strings.TrimPrefix(stringField(resource, "IPAddress"), linkPrefix)]; address != nil {
		resource["IPAddress"] = address["address"]
	}
	if err := p.validate(target, resource); err != nil {
		return invalid("%v", err)
	}
	p.store(target, resource)
	return nil
}

// linkFields maps each field that holds a URL to the collections that the URL may point into.
func linkFields() map[string]string {
	return map[string]string{
		"healthChecks":   "healthChecks",
		"group":          "networkEndpointGroups",
		"service":        "backendServices",
		"defaultService": "backendServices",
		"backendService": "backendServices", "urlMap": "urlMaps", "sslCertificates": "sslCertificates", "sslPolicy": "sslPolicies",
		"target": "targetHttpProxies targetHttpsProxies",
	}
}

// eachLink calls visit for each URL in a resource that refers to another resource, at any depth.
func eachLink(resource Resource, visit func(field, link string)) {
	fields := linkFields()
	var walk func(string, any)
	walk = func(field string, value any) {
		switch value := value.(type) {
		case Resource:
			for name, inner := range value {
				walk(name, inner)
			}
		case []any:
			for _, inner := range value {
				walk(field, inner)
			}
		case string:
			if fields[field] != "" {
				visit(field, value)
			}
		}
	}
	walk("", resource)
}

// references returns the paths of the resources that a resource refers to.
func references(resource Resource) (paths []string) {
	eachLink(resource, func(_, link string) { paths = append(paths, strings.TrimPrefix(link, linkPrefix)) })
	return paths
}

// store saves a resource without validation. Like Google, it fills in metadata and defaults, and omits empty lists.
func (p *Project) store(target string, resource Resource) {
	p.serial++
	fill := func(object any, defaults Resource) {
		if object, present := object.(Resource); present {
			for field, value := range defaults {
				if object[field] == nil {
					object[field] = value
				}
			}
		}
	}
	maps.DeleteFunc(resource, func(_ string, value any) bool {
		list, isList := value.([]any)
		return isList && len(list) == 0
	})
	fill(resource, Resource{
		"name":              path.Base(target),
		"selfLink":          linkPrefix + target,
		"id":                strconv.Itoa(p.serial),
		"creationTimestamp": "2020-01-01T00:00:00.000-08:00",
		"kind":              "compute#" + collectionOf(target),
	})
	switch collectionOf(target) {
	case "addresses":
		address := fmt.Sprintf("127.%d.%d.%d", 78+rand.IntN(16), rand.IntN(256), 1+rand.IntN(254))
		if resource["ipVersion"] == "IPV6" { // IPv6 loopback has only one address, so this one carries no traffic.
			address = fmt.Sprintf("2001:db8:0:%x::", p.serial)
		}
		fill(resource, Resource{"address": address, "status": "RESERVED", "addressType": "EXTERNAL", "networkTier": "PREMIUM"})
	case "healthChecks":
		fill(resource, Resource{"checkIntervalSec": 5.0, "timeoutSec": 5.0, "healthyThreshold": 2.0, "unhealthyThreshold": 2.0})
		fill(resource["tcpHealthCheck"], Resource{"proxyHeader": "NONE"})
		fill(resource["httpHealthCheck"], Resource{"proxyHeader": "NONE", "requestPath": "/"})
	case "networkEndpointGroups":
		fill(resource, Resource{
			"zone":    linkPrefix + path.Dir(path.Dir(target)),
			"network": linkPrefix + "global/networks/default",
			"size":    0.0,
		})
	case "sslCertificates":
		if key := stringField(resource, "privateKey"); key != "" {
			p.keys[target] = key
		}
		delete(resource, "privateKey")
		fill(resource, Resource{"type": "SELF_MANAGED", "selfManaged": Resource{"certificate": resource["certificate"]}})
	case "backendServices":
		fill(resource, Resource{
			"timeoutSec":           30.0,
			"port":                 80.0,
			"portName":             "http",
			"protocol":             "HTTP",
			"sessionAffinity":      "NONE",
			"affinityCookieTtlSec": 0.0,
			"enableCDN":            false, "connectionDraining": Resource{"drainingTimeoutSec": 0.0},
		})
	case "targetHttpsProxies":
		fill(resource, Resource{"quicOverride": "NONE", "tlsEarlyData": "DISABLED"})
	case "forwardingRules":
		if ports := stringField(resource, "portRange"); !strings.Contains(ports, "-") {
			resource["portRange"] = ports + "-" + ports
		}
		fill(resource, Resource{"IPProtocol": "TCP", "networkTier": "PREMIUM", "labelFingerprint": "42WmSpB8rSM="})
	}
	if !slices.Contains([]string{"addresses", "healthChecks", "networkEndpointGroups", "sslCertificates"}, collectionOf(target)) {
		resource["fingerprint"] = base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%08d", p.serial))
	}
	p.resources[target] = resource
	p.traffic.update(linkPrefix+target, resource, p.keys[target])
}

func (p *Project) drop(target string) {
	delete(p.resources, target)
	delete(p.endpoints, target)
	delete(p.keys, target)
	p.traffic.update(linkPrefix+target, nil, "")
}

// changeEndpoints attaches endpoints to a group or detaches them. Google does not document what happens when an
// endpoint is attached twice or an absent one is detached, so the simulator refuses both.
func (p *Project) changeEndpoints(group string, moved []endpoint, attach bool) *apiError {
	if len(moved) == 0 || len(moved) > 500 {
		return invalid("a call takes 1 to 500 endpoints, not %d", len(moved))
	}
	members := slices.Clone(p.endpoints[group])
	zone := strings.Split(group, "/")[1]
	hybrid := p.resources[group]["networkEndpointType"] == "NON_GCP_PRIVATE_IP_PORT"
	for _, each := range moved {
		address, err := netip.ParseAddr(each.IPAddress)
		switch i := slices.Index(members, each); {
		case !attach && i < 0, attach && i >= 0:
			return invalid("endpoint %v is already attached or already detached", each)
		case !attach:
			members = slices.Delete(members, i, i+1)
		case err != nil || !address.Is4() || each.Port < 1 || each.Port > 65535:
			return invalid("endpoint %v needs an IPv4 address and a port", each)
		case hybrid && each.Instance != "":
			return invalid("hybrid endpoint %v has an instance", each)
		case !hybrid && !slices.Contains(p.machines[zone+"/"+each.Instance], address):
			return invalid("endpoint %v is not an address of that instance in %s", each, zone)
		default:
			members = append(members, each)
		}
	}
	if len(members) > 10000 {
		return invalid("a group takes 10000 endpoints")
	}
	p.endpoints[group] = members
	return nil
}

// syncDataPlane updates the simulated load balancers, and fails the test if a socket cannot be opened.
func (p *Project) syncDataPlane() {
	if err := p.traffic.syncSockets(p.endpoints, p.t.Logf); err != nil {
		p.t.Errorf("the simulated load balancer cannot listen: %v", err)
	}
}
