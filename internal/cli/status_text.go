package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

// statusNode is one line of the tree that `berth status` prints. The line is "text: state", and health sets the
// colour of the state.
type statusNode struct {
	text, state string
	health      overview.Health
	children    []*statusNode
}

// add appends a child line, and returns the child.
func (n *statusNode) add(text, state string, health overview.Health) *statusNode {
	child := &statusNode{text: text, state: state, health: health}
	n.children = append(n.children, child)
	return child
}

func (n *statusNode) addFaults(faults []overview.Fault) {
	for i, fault := range faults {
		if i == maxPrintedDetails {
			n.add("! "+andMore(len(faults)-i), "", "")
			break
		}
		n.add("! "+fault.Reason+": "+fault.Message, "", "")
	}
}

// print writes the node and its descendants. It puts linePrefix before the node's own line, and childIndent before the
// lines below.
func (n *statusNode) print(out io.Writer, linePrefix, childIndent string) {
	line := linePrefix + printable(n.text)
	if n.state != "" {
		colours := map[overview.Health]colour{overview.Healthy: green, overview.Degraded: yellow, overview.Down: red}
		line += ": " + colours[n.health].paint(out, printable(n.state))
	}
	fmt.Fprintln(out, line)
	branch, lastBranch := "|-- ", "`-- "
	trunk := "|   "
	if isTerminal(out) {
		branch, lastBranch = "├── ", "└── "
		trunk = "│   "
	}
	for i, child := range n.children {
		if i == len(n.children)-1 {
			branch = lastBranch
			trunk = "    "
		}
		child.print(out, childIndent+branch, childIndent+trunk)
	}
}

// printStatus prints the pools, and then a tree for each load balancer.
func printStatus(out io.Writer, view overview.Overview) {
	for _, pool := range view.Pools {
		node := statusNode{
			text:  "pool " + pool.Name + " " + strings.Join(pool.Ranges, ", "),
			state: fmt.Sprintf("%d used, %d free", pool.Used, pool.Free),
		}
		node.addFaults(pool.Faults)
		node.print(out, "", "")
	}
	for i, balancer := range view.LoadBalancers {
		if i+len(view.Pools) > 0 {
			fmt.Fprintln(out)
		}
		statusTree(balancer).print(out, "", "")
	}
}

// statusTree builds the tree of one load balancer.
func statusTree(b overview.LoadBalancer) *statusNode {
	kind := b.Kind
	if kind == berthv1.KindLoadBalancerClaim {
		kind = "claim"
	}
	root := &statusNode{text: kind + " " + b.Title(), state: "ready", health: b.Health}
	root.text += detail(", class ", b.Class) + detail(", IngressClass ", b.IngressClass)
	switch {
	case b.Kind == berthv1.KindLoadBalancer:
		root.state = b.Reason
	case !b.Ready:
		root.state = "not ready"
	case b.Health == overview.Degraded:
		root.state = "ready, degraded"
	}
	root.addFaults(b.Faults)
	for _, a := range b.Addresses {
		holder := detail("held by ", a.Holder) + detail(" on ", a.Interface)
		root.add("address "+a.Address+detail(" of pool ", a.Pool), holder, overview.Healthy)
	}
	for _, proxy := range b.Proxies {
		node := root.add("proxy "+proxy.Name+detail(" on ", proxy.Node), "serving", overview.Healthy)
		if !proxy.Serving {
			node.state, node.health = "not serving", overview.Down
		}
	}
	backends := map[string]overview.Backend{}
	for _, backend := range b.Backends {
		backends[backend.Name] = backend
	}
	// addBackend adds a line that leads to a backend. A backend's endpoints are listed only under the first such line.
	listed := map[string]bool{}
	addBackend := func(parent *statusNode, text, name string) {
		if name == "" {
			parent.add(text, "no backend, answers 503", overview.Down)
			return
		}
		node := parent.add(text+" -> "+name, statusOfBackend(backends[name]), backends[name].Health)
		if !listed[name] {
			listed[name] = true
			node.addEndpoints(backends[name])
		}
	}
	for _, l := range b.Listeners {
		if b.Kind == berthv1.KindGateway {
			break // addGateway lists the Gateway's listeners in more detail.
		}
		text := fmt.Sprintf("listener%s %s %d", detail(" ", l.Name), l.Protocol, l.Port)
		if l.NodePort != 0 {
			text += fmt.Sprintf(", node port %d", l.NodePort)
		}
		if l.Backend == "" {
			root.add(text, "", "")
		} else {
			addBackend(root, text, l.Backend)
		}
	}
	for _, ingress := range b.Ingresses {
		node := root.add("Ingress "+ingress.Namespace+"/"+ingress.Name, string(ingress.Health), ingress.Health)
		node.addFaults(ingress.Faults)
		for _, route := range ingress.Routes {
			text := cmp.Or(route.Host, "*") + route.Path + " (" + route.PathType + ")"
			if route.Backend == "" && route.Health != overview.Down {
				node.add(text, "redirects", route.Health)
			} else {
				addBackend(node, text, route.Backend)
			}
		}
	}
	for _, g := range b.Gateways {
		node := root
		if b.Kind != berthv1.KindGateway {
			node = root.add("Gateway "+g.Namespace+"/"+g.Name, string(g.Health), g.Health)
		}
		node.addGateway(g, addBackend)
	}
	if b.DefaultBackend != "" {
		addBackend(root, "default backend", b.DefaultBackend)
	}
	if b.OtherIngresses > 0 {
		root.add("Ingresses of other namespaces", fmt.Sprint(b.OtherIngresses), "")
	}
	return root
}

func statusOfBackend(backend overview.Backend) string {
	if backend.External != "" {
		return "external name " + backend.External
	}
	if backend.Health == overview.Unknown {
		return "in another namespace"
	}
	ready := 0
	for _, endpoint := range backend.Endpoints {
		if endpoint.State == overview.Ready {
			ready++
		}
	}
	return fmt.Sprintf("%d of %d ready", ready, len(backend.Endpoints))
}

func (n *statusNode) addEndpoints(backend overview.Backend) {
	n.addFaults(backend.Faults)
	for i, e := range backend.Endpoints {
		if i == maxPrintedDetails {
			n.add(andMore(len(backend.Endpoints)-i), "", "")
			break
		}
		node := n.add(e.Address+detail(" pod ", e.Pod)+detail(" on ", e.Node), "ready", overview.Healthy)
		if e.State == overview.LastResort {
			node.state, node.health = "last resort", overview.Degraded
		} else if e.State != overview.Ready {
			node.state, node.health = "not ready", overview.Down
		}
	}
}

// addGateway adds a Gateway's faults, listeners and routes. The caller passes a function that adds the line of a backend,
// and that lists each backend's endpoints only once in the whole tree.
func (n *statusNode) addGateway(g overview.Gateway, addBackend func(parent *statusNode, text, backend string)) {
	n.addFaults(g.Faults)
	for _, l := range g.Listeners {
		text := fmt.Sprintf("listener %s %s %d", l.Name, l.Protocol, l.Port)
		n.add(text+detail(" for ", l.Host)+detail(", of ListenerSet ", l.ListenerSet), "", "")
	}
	for _, route := range g.Routes {
		node := n.add(route.Kind+" "+route.Namespace+"/"+route.Name, string(route.Health), route.Health)
		node.addFaults(route.Faults)
		for _, rule := range route.Rules {
			node.addRule(rule, addBackend)
		}
	}
}

// addRule adds a line for each backend of a route's rule, or one line if the rule redirects or has no backend.
func (n *statusNode) addRule(rule overview.Rule, addBackend func(parent *statusNode, text, backend string)) {
	if rule.Redirect {
		n.add(rule.Match, "redirects", overview.Healthy)
		return
	}
	if len(rule.Backends) == 0 {
		n.add(rule.Match, "no backend", overview.Down)
	}
	for _, weighted := range rule.Backends {
		text := rule.Match
		if len(rule.Backends) > 1 {
			text += fmt.Sprintf(", weight %d", weighted.Weight)
		}
		if weighted.Backend == "" {
			n.add(text, "invalid backend", overview.Down)
		} else {
			addBackend(n, text, weighted.Backend)
		}
	}
}
