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

const (
	maxMembers, maxGroups = 10000, 50
	// The timeout bounds a whole response, not its silences, so Google's 30 s would cut streams.
	timeoutSeconds = 86400
	drainSeconds   = 30
)

// serviceLink names a backend's service, which exists only once a URL map that uses it is added.
func (r *rendering) serviceLink(backend string) string {
	link := r.link(r.global(services, digest(backend)))
	r.backends[link] = backend
	return link
}

func (r *rendering) service(name string) {
	at, backend := r.global(services, digest(name)), r.Table.Backends[name]
	if r.objects[at] != nil {
		return
	}
	service := r.emptyService(at)
	service.HealthChecks = []string{r.healthCheck(backend.Check)}
	if backend.HTTP2 {
		service.Protocol = "H2C"
	}
	if backend.Balance == routing.LeastRequests {
		service.LocalityLbPolicy = "LEAST_REQUEST"
	}
	network, sort := cmp.Or(r.settings.Network, "default"), "GCE_VM_IP_PORT"
	if r.settings.HybridZone != "" {
		sort = "NON_GCP_PRIVATE_IP_PORT"
	}
	zones := r.members(name)
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		// A group cannot be changed, so all that it is goes into its name.
		group := ref(fmt.Sprintf("zones/%s/%s/%s%s", zone, groups, r.prefix, digest(name, network, sort)))
		link := r.add(group, &compute.NetworkEndpointGroup{Name: group.name(), Description: r.mark, Network: r.link(global("networks", network)), NetworkEndpointType: sort})
		r.objects[group].members = zones[zone]
		// The rate is no limit. It is high so that requests do not spill to a far zone for want of room.
		service.Backends = append(service.Backends, &compute.Backend{Group: link, BalancingMode: "RATE", MaxRatePerEndpoint: 10000, CapacityScaler: 1})
	}
}

// emptyService sends even its empty fields, so that a patch clears them. Those that it leaves out, such as logging and IAP, stay as they are.
func (r *rendering) emptyService(at ref) *compute.BackendService {
	service := &compute.BackendService{
		Name: at.name(), Description: r.mark, LoadBalancingScheme: scheme, Protocol: "HTTP", TimeoutSec: timeoutSeconds,
		LocalityLbPolicy: "ROUND_ROBIN", SessionAffinity: "NONE", ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: drainSeconds},
		Backends: []*compute.Backend{}, CustomRequestHeaders: []string{}, CustomResponseHeaders: []string{},
		ForceSendFields: []string{"Backends", "EnableCDN", "CustomRequestHeaders", "CustomResponseHeaders"},
	}
	r.add(at, service)
	return service
}

// healthCheck is shared by the backends that ask for the same, since a project has few.
func (r *rendering) healthCheck(asked *routing.HealthCheck) string {
	asked = cmp.Or(asked, &routing.HealthCheck{Interval: 5 * time.Second})
	seconds := min(max(int64(asked.Interval/time.Second), 1), 300)
	at := r.global(checks, digest(asked.Path, fmt.Sprint(seconds)))
	check := &compute.HealthCheck{Name: at.name(), Description: r.mark, CheckIntervalSec: seconds, TimeoutSec: min(seconds, 5), HealthyThreshold: 1, UnhealthyThreshold: 2}
	if asked.Path == "" {
		check.Type, check.TcpHealthCheck = "TCP", &compute.TCPHealthCheck{PortSpecification: "USE_SERVING_PORT"}
	} else {
		check.Type, check.HttpHealthCheck = "HTTP", &compute.HTTPHealthCheck{PortSpecification: "USE_SERVING_PORT", RequestPath: asked.Path}
	}
	return r.add(at, check)
}

// members sorts a backend's endpoints into zones.
func (r *rendering) members(name string) map[string][]member {
	zones, leftOut := map[string][]member{}, map[fault.Fault][]string{}
	if r.settings.HybridZone != "" {
		zones[r.settings.HybridZone] = nil
	}
	for _, endpoint := range remoteapi.Members(r.Table.Backends[name]) {
		zone, machine, problem := r.settings.HybridZone, remoteapi.Machine{}, fault.Fault{}
		if zone == "" {
			machine = r.Machines[endpoint.Addr()]
			zone = machine.Zone
		}
		switch {
		case !endpoint.Addr().Is4():
			problem = fault.Fault{Cause: "Berth gives Google Cloud only IPv4 endpoints", Remedy: "give the Service that family"}
		case zone == "" || machine.Project != "" && machine.Project != r.settings.Project:
			problem.Cause = "no VM of project " + r.settings.Project + " is known to have the address"
			problem.Remedy = "check the node's providerID, or set the class's hybridZone"
		case len(zones[zone]) == maxMembers || zones[zone] == nil && len(zones) == maxGroups:
			problem = fault.Fault{Cause: "Google Cloud takes 10,000 endpoints in a zone, and 50 zones", Remedy: "use fewer"}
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
			if route := r.Table.Routes[key]; slices.ContainsFunc(route.Backends, func(share routing.WeightedBackend) bool { return share.Name == name }) {
				r.Refuse(route.Source, fault.Errorf("%s of backend %s is left out: %w", subject, name, &problem))
			}
		}
	}
	return zones
}
