// Package overview is the path from each address to its pods, as `berth status` and the dashboard show it.
// It is pure. Its types are JSON output, and have no place for a key, a Secret or a header's value.
package overview

// Overview has sorted lists, none of them nil.
type Overview struct {
	Pools         []Pool         `json:"pools"`
	LoadBalancers []LoadBalancer `json:"loadBalancers"`
	// ClasslessGateways may be meant for another controller, so they are no load balancers of Berth's.
	ClasslessGateways []ClasslessGateway `json:"classlessGateways"`
	// NotShown says what the reader had no right to see.
	NotShown []string `json:"notShown"`
}

// Health sums up a thing and all that is behind it.
type Health string

// Degraded serves, with something amiss. Unknown is beyond Berth's sight.
const (
	Healthy  Health = "healthy"
	Degraded Health = "degraded"
	Down     Health = "down"
	Unknown  Health = "unknown"
)

// Fault is something wrong. Its message has the cause and the remedy.
type Fault struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Pool is an AddressPool and its use.
type Pool struct {
	Name   string   `json:"name"`
	Ranges []string `json:"ranges"`
	Used   int64    `json:"used"`
	Free   int64    `json:"free"`
	Faults []Fault  `json:"faults"`
}

// LoadBalancer goes by its owner: a LoadBalancerClaim, a Gateway or a Service. With none, its kind is LoadBalancer.
type LoadBalancer struct {
	Kind         string `json:"kind"`
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	Class        string `json:"class"`
	IngressClass string `json:"ingressClass"`
	// Ready and Reason are the Ready condition's. A faulty route leaves a load balancer ready, but degraded.
	Ready     bool       `json:"ready"`
	Reason    string     `json:"reason"`
	Health    Health     `json:"health"`
	Faults    []Fault    `json:"faults"`
	Addresses []Address  `json:"addresses"`
	Proxies   []Proxy    `json:"proxies"`
	Listeners []Listener `json:"listeners"`
	Ingresses []Ingress  `json:"ingresses"`
	Gateways  []Gateway  `json:"gateways"`
	// OtherIngresses counts the bound Ingresses that are not listed.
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

// Listener is a port. One for TCP or UDP names an entry of Backends.
type Listener struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     int32  `json:"port"`
	NodePort int32  `json:"nodePort"`
	Backend  string `json:"backend"`
}

// Ingress has the routes that it got, and the faults that cost it others.
type Ingress struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Health    Health  `json:"health"`
	Routes    []Route `json:"routes"`
	Faults    []Fault `json:"faults"`
}

// Route names an entry of Backends. With none, it answers 503 if it is down, and otherwise redirects.
type Route struct {
	Host     string `json:"host"`
	Path     string `json:"path"`
	PathType string `json:"pathType"`
	Backend  string `json:"backend"`
	Health   Health `json:"health"`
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

// Endpoint is one place behind a backend.
type Endpoint struct {
	Address string `json:"address"`
	Pod     string `json:"pod"`
	Node    string `json:"node"`
	State   State  `json:"state"`
}

// State says whether an endpoint gets traffic.
type State string

// LastResort is terminating, or on a node that is out of touch. Only `berth run` knows of FailingCheck.
const (
	Ready        State = "ready"
	NotReady     State = "notReady"
	LastResort   State = "lastResort"
	FailingCheck State = "failingCheck"
)

// Title is NAMESPACE/NAME, or NAME if it has no owner.
func (b LoadBalancer) Title() string {
	if b.Namespace == "" {
		return b.Name
	}
	return b.Namespace + "/" + b.Name
}
