package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/inspect/overview"
)

// statusNode is a line of the tree. Its verdict follows the text, in the colour of its health.
type statusNode struct {
	text, verdict string
	health        overview.Health
	children      []*statusNode
}

func (n *statusNode) add(text, verdict string, health overview.Health) *statusNode {
	child := &statusNode{text: text, verdict: verdict, health: health}
	n.children = append(n.children, child)
	return child
}

func (n *statusNode) addFaults(faults []overview.Fault) {
	for _, fault := range faults {
		n.add("! "+fault.Reason+": "+fault.Message, "", "")
	}
}

func (n *statusNode) print(out io.Writer, lead, indent string) {
	line, verdict := lead+printable(n.text), printable(n.verdict)
	if tint, has := map[overview.Health]colour{overview.Healthy: green, overview.Degraded: yellow, overview.Down: red}[n.health]; has {
		verdict = tint.paint(out, verdict)
	}
	if n.verdict != "" {
		line += ": " + verdict
	}
	fmt.Fprintln(out, line)
	branch, trunk, last := "|-- ", "|   ", "`-- "
	if isTerminal(out) {
		branch, trunk, last = "├── ", "│   ", "└── "
	}
	for i, child := range n.children {
		if i == len(n.children)-1 {
			branch, trunk = last, "    "
		}
		child.print(out, indent+branch, indent+trunk)
	}
}

func printStatus(out io.Writer, view overview.Overview) {
	for _, pool := range view.Pools {
		node := statusNode{text: "pool " + pool.Name + " " + strings.Join(pool.Ranges, ", "), verdict: fmt.Sprintf("%d used, %d free", pool.Used, pool.Free)}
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

// statusDetail is the text with its lead, or nothing if there is no text.
func statusDetail(lead, text string) string {
	if text == "" {
		return ""
	}
	return lead + text
}

func statusTree(b overview.LoadBalancer) *statusNode {
	kind := b.Kind
	if kind == berthv1.KindLoadBalancerClaim {
		kind = "claim"
	}
	root := &statusNode{text: kind + " " + b.Title(), verdict: "ready", health: b.Health}
	root.text += statusDetail(", class ", b.Class) + statusDetail(", IngressClass ", b.IngressClass)
	switch {
	case b.Kind == berthv1.KindLoadBalancer:
		root.verdict = b.Reason
	case !b.Ready:
		root.verdict = "not ready"
	case b.Health == overview.Degraded:
		root.verdict = "ready, degraded"
	}
	root.addFaults(b.Faults)
	for _, a := range b.Addresses {
		root.add("address "+a.Address+statusDetail(" of pool ", a.Pool), statusDetail("held by ", a.Holder)+statusDetail(" on ", a.Interface), overview.Healthy)
	}
	for _, proxy := range b.Proxies {
		if node := root.add("proxy "+proxy.Name+statusDetail(" on ", proxy.Node), "serving", overview.Healthy); !proxy.Serving {
			node.verdict, node.health = "not serving", overview.Down
		}
	}
	backends, listed := map[string]overview.Backend{}, map[string]bool{}
	for _, backend := range b.Backends {
		backends[backend.Name] = backend
	}
	// A backend's endpoints are listed under the first line that leads to it.
	leadTo := func(parent *statusNode, text, name string) {
		if name == "" {
			parent.add(text, "no backend, answers 503", overview.Down)
			return
		}
		if node := parent.add(text+" -> "+name, statusOfBackend(backends[name]), backends[name].Health); !listed[name] {
			listed[name] = true
			node.addEndpoints(backends[name])
		}
	}
	for _, l := range b.Listeners {
		if b.Kind == berthv1.KindGateway {
			break // The Gateway's own say more.
		}
		text := fmt.Sprintf("listener%s %s %d", statusDetail(" ", l.Name), l.Protocol, l.Port)
		if l.NodePort != 0 {
			text += fmt.Sprintf(", node port %d", l.NodePort)
		}
		if l.Backend == "" {
			root.add(text, "", "")
		} else {
			leadTo(root, text, l.Backend)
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
				leadTo(node, text, route.Backend)
			}
		}
	}
	for _, g := range b.Gateways {
		node := root
		if b.Kind != berthv1.KindGateway {
			node = root.add("Gateway "+g.Namespace+"/"+g.Name, string(g.Health), g.Health)
		}
		node.addGateway(g, leadTo)
	}
	if b.DefaultBackend != "" {
		leadTo(root, "default backend", b.DefaultBackend)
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
	for _, e := range backend.Endpoints {
		node := n.add(e.Address+statusDetail(" pod ", e.Pod)+statusDetail(" on ", e.Node), "ready", overview.Healthy)
		if e.State == overview.LastResort {
			node.verdict, node.health = "last resort", overview.Degraded
		} else if e.State != overview.Ready {
			node.verdict, node.health = "not ready", overview.Down
		}
	}
}

func (n *statusNode) addGateway(g overview.Gateway, leadTo func(parent *statusNode, text, backend string)) {
	n.addFaults(g.Faults)
	for _, l := range g.Listeners {
		n.add(fmt.Sprintf("listener %s %s %d", l.Name, l.Protocol, l.Port)+statusDetail(" for ", l.Host)+statusDetail(", of ListenerSet ", l.ListenerSet), "", "")
	}
	for _, route := range g.Routes {
		node := n.add(route.Kind+" "+route.Namespace+"/"+route.Name, string(route.Health), route.Health)
		node.addFaults(route.Faults)
		for _, rule := range route.Rules {
			node.addRule(rule, leadTo)
		}
	}
}

func (n *statusNode) addRule(rule overview.Rule, leadTo func(parent *statusNode, text, backend string)) {
	if rule.Redirect {
		n.add(rule.Match, "redirects", overview.Healthy)
		return
	}
	if len(rule.Backends) == 0 {
		n.add(rule.Match, "no backend", overview.Down)
	}
	for _, share := range rule.Backends {
		text := rule.Match
		if len(rule.Backends) > 1 {
			text += fmt.Sprintf(", weight %d", share.Weight)
		}
		if share.Backend == "" {
			n.add(text, "invalid backend", overview.Down)
		} else {
			leadTo(n, text, share.Backend)
		}
	}
}
