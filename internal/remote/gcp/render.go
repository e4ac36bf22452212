package gcp

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

const scheme = "EXTERNAL_MANAGED"

// rendering turns one load balancer into resources. It is pure.
type rendering struct {
	settings berthv1.GCP
	remoteapi.Desired
	prefix, mark string
	objects      inventory
	capability.Refusals
	// backends names the backend behind each service's URL.
	backends map[string]string
	// pairs are the URLs of the certificates, which every HTTPS port has.
	pairs []string
}

func render(settings berthv1.GCP, desired remoteapi.Desired) (*rendering, error) {
	if len(desired.Addresses) > 0 {
		return nil, fault.New(remoteapi.ReasonRefused, "Google Cloud gives its own addresses, and cannot take %v", desired.Addresses).WithRemedy("ask for none")
	}
	if desired.Table == nil || !desired.IPv4 && !desired.IPv6 {
		return nil, fault.New(remoteapi.ReasonRefused, "load balancer %s has no route table or no address family", desired.LoadBalancer).
			WithRemedy("ask for IPv4 or IPv6")
	}
	r := &rendering{
		settings: settings, Desired: desired, prefix: prefixOf(desired.Owner), mark: markOf(desired.Owner),
		objects: inventory{}, backends: map[string]string{},
	}
	for _, family := range r.families() {
		at := r.global(addresses, family)
		r.add(at, &compute.Address{Name: at.name(), Description: r.mark, AddressType: "EXTERNAL", IpVersion: strings.ToUpper(family), NetworkTier: "PREMIUM"})
	}
	for _, protocol := range []routing.Protocol{routing.HTTP, routing.HTTPS} {
		for _, each := range r.fronts(protocol) {
			r.frontend(protocol, each)
		}
	}
	return r, nil
}

func (r *rendering) families() (families []string) {
	if r.IPv4 {
		families = append(families, "ipv4")
	}
	if r.IPv6 {
		families = append(families, "ipv6")
	}
	return families
}

func (r *rendering) global(k kind, role string) ref { return global(k, r.prefix+role) }

// link is a resource's URL as Google writes it, whichever endpoint is asked.
func (r *rendering) link(to ref) string {
	return "https://www.googleapis.com/compute/v1/projects/" + r.settings.Project + "/" + string(to)
}

func (r *rendering) add(at ref, body json.Marshaler) string {
	r.objects[at] = &object{ref: at, description: r.mark, body: body}
	return r.link(at)
}

// front is the ports that share a URL map.
type front struct {
	role  string
	ports []uint16
	sites []remoteapi.Site
}

// fronts gives a protocol its own URL map, since a map cannot tell HTTP from HTTPS, and another to each port with virtual hosts.
func (r *rendering) fronts(protocol routing.Protocol) []front {
	var fronts []front
	common := front{role: strings.ToLower(string(protocol))}
	for _, listener := range r.Table.Listeners {
		if listener.Protocol != protocol {
			continue
		}
		if sites, own := remoteapi.SitesOn(r.Table, listener); own {
			fronts = append(fronts, front{fmt.Sprint(common.role, "-", listener.Port), []uint16{listener.Port}, sites})
		} else {
			common.ports, common.sites = append(common.ports, listener.Port), sites
		}
	}
	if slices.Sort(common.ports); len(common.ports) > 0 {
		fronts = append(fronts, common)
	}
	return fronts
}

func (r *rendering) frontend(protocol routing.Protocol, f front) {
	var target string
	if protocol == routing.HTTP {
		at := r.global(httpProxies, f.role)
		target = r.add(at, &compute.TargetHttpProxy{Name: at.name(), Description: r.mark, UrlMap: r.urlMap(f, true)})
	} else {
		if r.pairs == nil {
			r.pairs = r.certificates()
		}
		if len(r.pairs) == 0 {
			r.Refuse(objectref.Ref{}, fault.Errorf("the HTTPS listeners are closed: Google Cloud takes none of the certificates").WithRemedy("give one that it takes"))
			return
		}
		at, policy := r.global(httpsProxies, f.role), r.global(policies, "tls")
		target = r.add(at, &compute.TargetHttpsProxy{
			Name: at.name(), Description: r.mark, UrlMap: r.urlMap(f, false), SslCertificates: r.pairs,
			SslPolicy: r.add(policy, &compute.SslPolicy{
				Name: policy.name(), Description: r.mark, Profile: "MODERN", MinTlsVersion: "TLS_1_2", ForceSendFields: []string{"CustomFeatures"}, CustomFeatures: []string{},
			}),
		})
	}
	for _, family := range r.families() {
		for _, port := range f.ports {
			at := r.global(rules, fmt.Sprint(family, "-", port))
			r.add(at, &compute.ForwardingRule{
				Name: at.name(), Description: r.mark, IPAddress: r.link(r.global(addresses, family)), IPProtocol: "TCP",
				PortRange: fmt.Sprint(port, "-", port), Target: target, LoadBalancingScheme: scheme, NetworkTier: "PREMIUM",
			})
		}
	}
}
