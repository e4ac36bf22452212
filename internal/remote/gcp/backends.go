package gcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
	"github.com/berth-lb/berth/internal/routing"
)

// This file renders backends. Each backend becomes a backend service, with a health check and one network endpoint
// group for each zone. A group's members are the endpoints. If the class sets a hybrid zone, all endpoints go into that
// zone as bare IP addresses. Otherwise each endpoint must be on a known VM.

const (
	// Google limits the endpoints in a network endpoint group, and the groups in a backend service.
	maxMembers, maxGroups = 10000, 50
	// Google's timeout covers a whole response and not only idle time, so its default of 30 s would cut off streams.
	timeoutSeconds = 86400
	drainSeconds   = 30
)

// serviceLink returns the URL of a backend's backend service. It does not add the service. addURLMap does that once it
// knows that the host which uses the service fits in the map.
func (r *renderer) serviceLink(backend string) string {
	link := r.link(r.globalRef(services, digest(backend)))
	r.backends[link] = backend
	return link
}

// addService adds the backend service for the named backend, with its health check and one network endpoint group for
// each zone.
func (r *renderer) addService(name string) {
	at := r.globalRef(services, digest(name))
	backend := r.Table.Backends[name]
	if r.objects[at] != nil {
		return
	}
	service := r.addEmptyService(at)
	service.HealthChecks = []string{r.addHealthCheck(backend.Check)}
	if backend.HTTP2 {
		service.Protocol = "H2C"
	}
	if backend.Balance == routing.LeastRequests {
		service.LocalityLbPolicy = "LEAST_REQUEST"
	}
	network := cmp.Or(r.settings.Network, "default")
	endpointType := "GCE_VM_IP_PORT"
	if r.settings.HybridZone != "" {
		endpointType = "NON_GCP_PRIVATE_IP_PORT"
	}
	zones := r.membersByZone(name)
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		// A group's settings cannot be changed, so its name is derived from all of them.
		group := ref(fmt.Sprintf("zones/%s/%s/%s%s", zone, groups, r.prefix, digest(name, network, endpointType)))
		link := r.add(group, &compute.NetworkEndpointGroup{
			Name:                group.name(),
			Description:         r.mark,
			Network:             r.link(global("networks", network)),
			NetworkEndpointType: endpointType,
		})
		r.objects[group].members = zones[zone]
		// The rate does not limit traffic. It is high so that Google never considers a zone full and sends requests to
		// a distant zone.
		service.Backends = append(service.Backends, &compute.Backend{
			Group:              link,
			BalancingMode:      "RATE",
			MaxRatePerEndpoint: 10000,
			CapacityScaler:     1,
		})
	}
}

// addEmptyService adds a backend service with no backends, and returns it for the caller to fill in. Empty fields are
// sent too, so that a patch clears them. Fields that Berth does not set, such as logging and IAP, keep their values.
func (r *renderer) addEmptyService(at ref) *compute.BackendService {
	service := &compute.BackendService{
		Name:                at.name(),
		Description:         r.mark,
		LoadBalancingScheme: loadBalancingScheme,
		Protocol:            "HTTP",
		TimeoutSec:          timeoutSeconds,
		LocalityLbPolicy:    "ROUND_ROBIN",
		SessionAffinity:     "NONE",
		ConnectionDraining:  &compute.ConnectionDraining{DrainingTimeoutSec: drainSeconds},
		Backends:            []*compute.Backend{}, CustomRequestHeaders: []string{}, CustomResponseHeaders: []string{},
		ForceSendFields: []string{"Backends", "EnableCDN", "CustomRequestHeaders", "CustomResponseHeaders"},
	}
	r.add(at, service)
	return service
}

// addHealthCheck adds a health check and returns its URL. Nil gives a TCP check. Backends with the same settings share
// one health check, since a project's quota is small.
func (r *renderer) addHealthCheck(settings *routing.HealthCheck) string {
	settings = cmp.Or(settings, &routing.HealthCheck{Interval: 5 * time.Second})
	seconds := min(max(int64(settings.Interval/time.Second), 1), 300)
	at := r.globalRef(checks, digest(settings.Path, fmt.Sprint(seconds)))
	check := &compute.HealthCheck{
		Name:               at.name(),
		Description:        r.mark,
		CheckIntervalSec:   seconds,
		TimeoutSec:         min(seconds, 5),
		HealthyThreshold:   1,
		UnhealthyThreshold: 2,
	}
	if settings.Path == "" {
		check.Type = "TCP"
		check.TcpHealthCheck = &compute.TCPHealthCheck{PortSpecification: "USE_SERVING_PORT"}
	} else {
		check.Type = "HTTP"
		check.HttpHealthCheck = &compute.HTTPHealthCheck{PortSpecification: "USE_SERVING_PORT", RequestPath: settings.Path}
	}
	return r.add(at, check)
}

// membersByZone groups a backend's endpoints by zone. It leaves out the endpoints that Google cannot use, and records
// a fault on each route that uses the backend.
func (r *renderer) membersByZone(name string) map[string][]member {
	zones := map[string][]member{}
	leftOut := map[fault.Fault][]string{}
	if r.settings.HybridZone != "" {
		zones[r.settings.HybridZone] = nil
	}
	for _, endpoint := range remoteapi.Members(r.Table.Backends[name]) {
		zone := r.settings.HybridZone
		machine := remoteapi.Machine{}
		problem := fault.Fault{}
		if zone == "" {
			machine = r.Machines[endpoint.Addr()]
			zone = machine.Zone
		}
		switch {
		case !endpoint.Addr().Is4():
			problem = fault.Fault{
				Cause:  "Berth gives Google Cloud only IPv4 endpoints",
				Remedy: "add IPv4 to the Service's ipFamilies",
			}
		case zone == "" || machine.Project != "" && machine.Project != r.settings.Project:
			problem.Cause = "no VM of project " + r.settings.Project + " is known to have the address"
			problem.Remedy = "check the node's providerID, or set the class's hybridZone"
		case len(zones[zone]) == maxMembers || zones[zone] == nil && len(zones) == maxGroups:
			problem = fault.Fault{
				Cause:  "Google Cloud allows at most 10,000 endpoints in a zone, and at most 50 zones",
				Remedy: "use fewer endpoints or zones",
			}
		default:
			zones[zone] = append(zones[zone], member{machine.Name, endpoint.Addr().String(), int64(endpoint.Port())})
			continue
		}
		leftOut[problem] = append(leftOut[problem], endpoint.String())
	}
	for _, problem := range slices.SortedFunc(maps.Keys(leftOut), fault.Compare) {
		subject := "endpoint " + leftOut[problem][0]
		if more := len(leftOut[problem]) - 1; more > 0 {
			subject += fmt.Sprintf(" (and %d more)", more)
		}
		for _, key := range slices.Sorted(maps.Keys(r.Table.Routes)) {
			route := r.Table.Routes[key]
			if slices.ContainsFunc(route.Backends, func(weighted routing.WeightedBackend) bool { return weighted.Name == name }) {
				r.Refuse(route.Source, fault.Errorf("%s of backend %s is left out: %w", subject, name, &problem))
			}
		}
	}
	return zones
}
