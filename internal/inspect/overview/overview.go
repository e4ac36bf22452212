// Package overview describes the path from each load balancer's address to its pods, with the health of every step.
// `berth status` and the dashboard call it. It does no I/O.
//
// Start in overview.go, which has the types. They are printed as JSON, so none of them has a field for a private key,
// the content of a Secret or the value of a header. build.go makes the overview, with routes.go, gateways.go and
// backends.go. observed.go adds what package routehealth makes of the proxies' reports. If a tenant cannot ask the
// operator for its overview, tenant.go and tenantgateways.go make one from the few objects that the tenant can read.
//
// Terms:
//   - To translate is to turn Ingresses or Gateway API objects into route tables, with the operator's own code.
//   - A virtual host is one listener of a Gateway, as the route table has it.
//   - An unplaced Gateway has no load balancer, and a classless Gateway names a GatewayClass that does not exist.
//   - An unbound load balancer is one that no claim, Gateway or Service uses.
package overview

import "github.com/berth-lb/berth/internal/operator/routehealth"

// Overview is the state of all load balancers that the user may see. Its lists are sorted, and are never nil.
type Overview struct {
	Pools         []Pool         `json:"pools"`
	LoadBalancers []LoadBalancer `json:"loadBalancers"`
	// ClasslessGateways are listed apart from the load balancers, because they may be meant for another controller.
	ClasslessGateways []ClasslessGateway `json:"classlessGateways"`
	Unserved          []Unserved         `json:"unserved"`
	// TrafficUnread says why the proxies' reports could not be read, with the remedy. It is empty if they were read.
	TrafficUnread string `json:"trafficUnread"`
	// UnseenRoutes counts the served Ingresses and routes that are missing because the operator could not be asked.
	UnseenRoutes int `json:"unseenRoutes"`
	// NotShown says what is missing because the user has no right to read it.
	NotShown []string `json:"notShown"`
}

// Health is the state of one step of the path, together with all the steps behind it.
type Health = routehealth.Health

// The values of Health.
const (
	Healthy  = routehealth.Healthy
	Degraded = routehealth.Degraded
	Down     = routehealth.Down
	Unknown  = routehealth.Unknown
)

// Observed is what the proxies have seen of a route, a rule or a TCP or UDP listener.
type Observed struct {
	// Cause says why the route is down or degraded. It is nil if the faults of its object or its backends say that already.
	Cause *Fault `json:"cause,omitempty"`
	// Traffic is nil if the requests are not counted, or the counts could not be read.
	Traffic *routehealth.Traffic `json:"traffic,omitempty"`
	// Certificate is nil unless the route's certificate is invalid, or expires within 14 days.
	Certificate *routehealth.Certificate `json:"certificate,omitempty"`
}

// Unserved is an Ingress, a Gateway API route or a Service that is meant for Berth, but that no load balancer serves.
type Unserved struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Faults    []Fault `json:"faults"`
}

// Fault is one thing that is wrong with an object. Its message has the cause and the remedy.
type Fault struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Pool is an AddressPool, with the numbers of its used and free addresses.
type Pool struct {
	Name   string   `json:"name"`
	Ranges []string `json:"ranges"`
	Used   int64    `json:"used"`
	Free   int64    `json:"free"`
	Faults []Fault  `json:"faults"`
}

// LoadBalancer is one load balancer. Kind, Namespace and Name are those of its owner: a LoadBalancerClaim, a Gateway or a Service.
// If it has no owner, they are those of the LoadBalancer object.
type LoadBalancer struct {
	Kind         string `json:"kind"`
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	Class        string `json:"class"`
	IngressClass string `json:"ingressClass"`
	// Ready and Reason come from the Ready condition. A faulty route leaves a load balancer ready, but degraded.
	Ready  bool   `json:"ready"`
	Reason string `json:"reason"`
	// Serving is true while the addresses are answered. A load balancer whose last edit was refused serves, but is not ready.
	Serving   bool       `json:"serving"`
	Health    Health     `json:"health"`
	Faults    []Fault    `json:"faults"`
	Addresses []Address  `json:"addresses"`
	Proxies   []Proxy    `json:"proxies"`
	Listeners []Listener `json:"listeners"`
	Ingresses []Ingress  `json:"ingresses"`
	Gateways  []Gateway  `json:"gateways"`
	// OtherIngresses counts the Ingresses that the load balancer serves but a tenant cannot read.
	OtherIngresses int       `json:"otherIngresses"`
	DefaultBackend string    `json:"defaultBackend"`
	Backends       []Backend `json:"backends"`
}

// Address is where clients connect. Holder is the node that answers for it, if any does.
type Address struct {
	Address   string `json:"address"`
	Pool      string `json:"pool"`
	Holder    string `json:"holder"`
	Interface string `json:"interface"`
}

// Proxy is one proxy pod.
type Proxy struct {
	Name    string `json:"name"`
	Node    string `json:"node"`
	Serving bool   `json:"serving"`
}

// Listener is a port of a load balancer. For TCP and UDP, Backend names an entry of the load balancer's Backends.
type Listener struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     int32  `json:"port"`
	NodePort int32  `json:"nodePort"`
	Backend  string `json:"backend"`
	// Health is empty unless the listener is closed, or has a backend.
	Health Health `json:"health"`
	Observed
}

// Ingress is an Ingress that the load balancer serves. Routes has its paths that are in the route table, and Faults explains the rest.
type Ingress struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Health    Health  `json:"health"`
	Routes    []Route `json:"routes"`
	Faults    []Fault `json:"faults"`
}

// Route is one path of an Ingress. Backend names an entry of the load balancer's Backends.
// If Backend is empty, a route that is down answers 503, and any other route redirects.
type Route struct {
	Host     string `json:"host"`
	Path     string `json:"path"`
	PathType string `json:"pathType"`
	Backend  string `json:"backend"`
	Health   Health `json:"health"`
	// Ports are the ports on which the route is served.
	Ports []int32 `json:"ports"`
	// RedirectTo describes the redirect of a route that always redirects, as in "301 to https://example.com".
	RedirectTo string `json:"redirectTo"`
	// Backends has Backend and the backend of any canary, each with its share of the requests.
	Backends []WeightedBackend `json:"backends"`
	Observed
}

// Backend is a port of a Service, named as in shop/store:80.
type Backend struct {
	Name string `json:"name"`
	// External is the DNS name and port of an ExternalName Service.
	External  string     `json:"external"`
	Health    Health     `json:"health"`
	Endpoints []Endpoint `json:"endpoints"`
	Faults    []Fault    `json:"faults"`
}

// Endpoint is one IP address and port of a backend.
type Endpoint struct {
	Address string `json:"address"`
	Pod     string `json:"pod"`
	Node    string `json:"node"`
	State   State  `json:"state"`
	// Cause says why the state is Failing or FailingCheck.
	Cause *Fault `json:"cause,omitempty"`
}

// State says whether an endpoint gets traffic.
type State string

const (
	// Ready means that the endpoint gets traffic.
	Ready State = "ready"
	// NotReady means that its EndpointSlice does not list the endpoint as ready.
	NotReady State = "notReady"
	// LastResort means that the endpoint is terminating or its node is unreachable. It gets traffic only if no other endpoint can.
	LastResort State = "lastResort"
	// Failing means that the endpoint is ready, but that the proxies cannot connect to it or have ejected it.
	Failing State = "failing"
	// FailingCheck means that the endpoint fails the proxy's health check.
	FailingCheck State = "failingCheck"
)

// Title returns NAMESPACE/NAME, or just NAME for a load balancer that has no owner.
func (b LoadBalancer) Title() string {
	if b.Namespace == "" {
		return b.Name
	}
	return b.Namespace + "/" + b.Name
}
