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

// This file turns a route table into Google Cloud resources. A forwarding rule joins an address and a port, and leads
// to a target proxy. The target proxy terminates HTTP or HTTPS, and routes requests by its URL map.

// loadBalancingScheme selects Google's global external Application Load Balancer.
const loadBalancingScheme = "EXTERNAL_MANAGED"

// renderer turns one load balancer into Google Cloud resources, and collects faults for what it leaves out.
type renderer struct {
	settings berthv1.GCP
	remoteapi.Desired
	// prefix starts the name of every resource.
	// mark is every resource's description, which proves that Berth created the resource.
	prefix, mark string
	objects      inventory
	capability.Refusals
	// backends maps the URL of a backend service to the name of its backend.
	backends map[string]string
	// certificateLinks are the URLs of the certificates. All HTTPS ports share them.
	certificateLinks []string
}

// render returns a renderer that holds all resources of a load balancer. It is deterministic and does no I/O.
func render(settings berthv1.GCP, desired remoteapi.Desired) (*renderer, error) {
	if len(desired.Addresses) > 0 {
		return nil, fault.New(remoteapi.ReasonRefused,
			"Google Cloud assigns its own addresses, and cannot use %v", desired.Addresses).
			WithRemedy("request no address or pool in the claim or its class")
	}
	if desired.Table == nil || !desired.IPv4 && !desired.IPv6 {
		return nil, fault.New(remoteapi.ReasonRefused,
			"load balancer %s has no route table or no address family", desired.LoadBalancer).
			WithRemedy("ask for IPv4 or IPv6")
	}
	r := &renderer{
		settings: settings,
		Desired:  desired,
		prefix:   prefixOf(desired.Owner),
		mark:     markOf(desired.Owner),
		objects:  inventory{}, backends: map[string]string{},
	}
	for _, family := range r.families() {
		at := r.globalRef(addresses, family)
		r.add(at, &compute.Address{
			Name:        at.name(),
			Description: r.mark,
			AddressType: "EXTERNAL",
			IpVersion:   strings.ToUpper(family),
			NetworkTier: "PREMIUM",
		})
	}
	for _, protocol := range []routing.Protocol{routing.HTTP, routing.HTTPS} {
		for _, each := range r.portGroups(protocol) {
			r.addFrontend(protocol, each)
		}
	}
	return r, nil
}

func (r *renderer) families() (families []string) {
	if r.IPv4 {
		families = append(families, "ipv4")
	}
	if r.IPv6 {
		families = append(families, "ipv6")
	}
	return families
}

// globalRef returns the ref of one of this load balancer's global resources. role is the part of the name after the
// prefix.
func (r *renderer) globalRef(k kind, role string) ref { return global(k, r.prefix+role) }

// link returns a resource's URL in the form that Google returns, which is the same for every API endpoint.
func (r *renderer) link(to ref) string {
	return "https://www.googleapis.com/compute/v1/projects/" + r.settings.Project + "/" + string(to)
}

// add records a wanted resource and returns its URL.
func (r *renderer) add(at ref, body json.Marshaler) string {
	r.objects[at] = &object{ref: at, description: r.mark, body: body}
	return r.link(at)
}

// portGroup is a set of ports that share a target proxy and a URL map.
type portGroup struct {
	// role ends the names of the target proxy and the URL map, as in "https" or "https-8443".
	role      string
	ports     []uint16
	hostRules []remoteapi.HostRules
}

// portGroups groups the listeners of one protocol. A listener that a Gateway uses has routes of its own, so it gets its
// own group. The other listeners share one. HTTP and HTTPS never share a group, since a URL map cannot tell them apart.
func (r *renderer) portGroups(protocol routing.Protocol) []portGroup {
	var portGroups []portGroup
	common := portGroup{role: strings.ToLower(string(protocol))}
	for _, listener := range r.Table.Listeners {
		if listener.Protocol != protocol {
			continue
		}
		if hostRules, perListener := remoteapi.ListenerHostRules(r.Table, listener); perListener {
			portGroups = append(portGroups, portGroup{
				role:      fmt.Sprint(common.role, "-", listener.Port),
				ports:     []uint16{listener.Port},
				hostRules: hostRules,
			})
		} else {
			common.ports = append(common.ports, listener.Port)
			common.hostRules = hostRules
		}
	}
	slices.Sort(common.ports)
	if len(common.ports) > 0 {
		portGroups = append(portGroups, common)
	}
	return portGroups
}

// addFrontend adds a port group's target proxy and URL map, and a forwarding rule for each port and address family.
func (r *renderer) addFrontend(protocol routing.Protocol, group portGroup) {
	var target string
	if protocol == routing.HTTP {
		at := r.globalRef(httpProxies, group.role)
		target = r.add(at, &compute.TargetHttpProxy{Name: at.name(), Description: r.mark, UrlMap: r.addURLMap(group, protocol)})
	} else {
		if r.certificateLinks == nil {
			r.certificateLinks = r.addCertificates()
		}
		if len(r.certificateLinks) == 0 {
			r.Refuse(objectref.Ref{}, fault.Errorf("the HTTPS listeners are closed: Google Cloud takes none of the certificates").
				WithRemedy("use a certificate with an RSA-2048 or ECDSA P-256 key and a chain of at most 5"))
			return
		}
		at := r.globalRef(httpsProxies, group.role)
		policy := r.globalRef(policies, "tls")
		target = r.add(at, &compute.TargetHttpsProxy{
			Name:            at.name(),
			Description:     r.mark,
			UrlMap:          r.addURLMap(group, protocol),
			SslCertificates: r.certificateLinks,
			SslPolicy: r.add(policy, &compute.SslPolicy{
				Name:            policy.name(),
				Description:     r.mark,
				Profile:         "MODERN",
				MinTlsVersion:   "TLS_1_2",
				ForceSendFields: []string{"CustomFeatures"},
				CustomFeatures:  []string{},
			}),
		})
	}
	for _, family := range r.families() {
		for _, port := range group.ports {
			at := r.globalRef(rules, fmt.Sprint(family, "-", port))
			r.add(at, &compute.ForwardingRule{
				Name:                at.name(),
				Description:         r.mark,
				IPAddress:           r.link(r.globalRef(addresses, family)),
				IPProtocol:          "TCP",
				PortRange:           fmt.Sprint(port, "-", port),
				Target:              target,
				LoadBalancingScheme: loadBalancingScheme,
				NetworkTier:         "PREMIUM",
			})
		}
	}
}
