package cli

import (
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
		line += ": " + colourOf(n.health).paint(out, printable(n.state))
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
	for i, each := range view.Unserved {
		if i+len(view.LoadBalancers)+len(view.Pools) > 0 {
			fmt.Fprintln(out)
		}
		node := statusNode{text: each.Kind + " " + each.Namespace + "/" + each.Name, state: "not served", health: overview.Down}
		node.addFaults(each.Faults)
		node.print(out, "", "")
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
	case !b.Ready && b.Serving:
		root.state = "not ready, but serving"
	case !b.Ready:
		root.state = "not ready"
	case b.Health == overview.Down:
		root.state = "ready, but not serving"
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
	routes := newRouteLines(b)
	for _, l := range b.Listeners {
		if b.Kind != berthv1.KindGateway { // addGateway lists a Gateway's listeners in more detail.
			routes.addListener(root, l)
		}
	}
	for _, ingress := range b.Ingresses {
		routes.addIngress(root, ingress)
	}
	for _, g := range b.Gateways {
		node := root
		if b.Kind != berthv1.KindGateway {
			node = root.add("Gateway "+g.Namespace+"/"+g.Name, g.Health.Words(), g.Health)
		}
		routes.addGateway(node, g)
	}
	if b.DefaultBackend != "" {
		routes.addBackend(root, "default backend", b.DefaultBackend)
	}
	if b.OtherIngresses > 0 {
		root.add("Ingresses of other namespaces", fmt.Sprint(b.OtherIngresses), "")
	}
	return root
}

func colourOf(health overview.Health) colour {
	return map[overview.Health]colour{overview.Healthy: green, overview.Degraded: yellow, overview.Down: red}[health]
}

// noteUnreadTraffic says why the output has no traffic, unless the reason is empty.
func noteUnreadTraffic(out io.Writer, why string) {
	if why != "" {
		fmt.Fprintln(out, "note: traffic is not checked:", printable(why))
	}
}
