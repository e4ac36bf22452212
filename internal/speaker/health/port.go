package health

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"time"
)

const (
	// unservedAfter is how long a port must refuse every connection before it is assumed that nothing serves it. Some
	// replacements for kube-proxy serve no health check ports.
	unservedAfter = 10 * time.Second
	portTimeout   = 2 * time.Second
)

// watchPort polls a health check node port, on which kube-proxy counts a Service's endpoints on this node. kube-proxy's
// rules keep working when kube-proxy stops. So while the port does not answer, the last result is kept until one of the
// endpoints that it counted goes away.
func (m *Monitor) watchPort(ctx context.Context, c *check, port uint16) {
	began := time.Now()
	var answer portAnswer
	// counted has the endpoints that the config listed when the port last gave a count above zero.
	var counted []netip.Addr
	ignoredOneZero := false
	for {
		targets := m.targets.Load()
		listed := targets.Ports[port]
		isGone := func(ip netip.Addr) bool { return !slices.Contains(listed, ip) }
		answer = m.queryNodeIPs(ctx, targets.NodeIPs, answer.nodeIP, port)
		answered := answer.nodeIP.IsValid()
		switch last := c.latest(); {
		case answer.endpoints > 0:
			ignoredOneZero = false
			counted = listed
			m.record(c, Result{Known: true, OK: true, Endpoints: answer.endpoints})
		case answered && last.OK && !ignoredOneZero:
			// A restarting kube-proxy opens the port just before it fills in the count, so ask again soon.
			ignoredOneZero = true
			c.quickPollUntil = time.Now().Add(slowPoll)
		case answered:
			m.record(c, Result{Known: true, Diagnosis: NoEndpoint, Problem: "counts no endpoint on this node"})
		case last.OK && slices.ContainsFunc(counted, isGone):
			const problem = "has not answered since one of the Service's pods on this node began to stop"
			m.record(c, Result{Known: true, Diagnosis: CountOutdated, Problem: problem})
		case last.Known || time.Since(began) < unservedAfter:
			// Keep the last result, or go on waiting for the first.
		case answer.accepted:
			m.record(c, Result{Known: true, Diagnosis: PortHung, Problem: "accepts connections but does not answer"})
		default:
			// Nothing serves the port on this node, so it cannot be an obstacle.
			m.record(c, passed())
		}
		if !m.waitForNextPoll(ctx, c) {
			return
		}
	}
}

// portAnswer is the outcome of asking a health check port.
type portAnswer struct {
	// nodeIP is the IP on which the port gave a count. It is zero if there was no count.
	nodeIP    netip.Addr
	endpoints int
	// accepted is true if the port accepted a connection, but sent no response in time.
	accepted bool
}

// queryNodeIPs tries the port on each of the node's IPs, until one gives a count or hangs. It starts with lastIP, the
// IP that answered before.
func (m *Monitor) queryNodeIPs(ctx context.Context, ips []netip.Addr, lastIP netip.Addr, port uint16) portAnswer {
	first := max(slices.Index(ips, lastIP), 0)
	for i := range ips {
		answer := m.queryPort(ctx, netip.AddrPortFrom(ips[(first+i)%len(ips)], port))
		if answer.nodeIP.IsValid() || answer.accepted {
			return answer
		}
	}
	return portAnswer{}
}

// queryPort asks a health check port for its count of local endpoints. It ignores the HTTP status, which is 503 both
// for a count of zero and for a kube-proxy that is slow to write its rules.
func (m *Monitor) queryPort(ctx context.Context, at netip.AddrPort) portAnswer {
	conn, err := m.dial(ctx, at)
	if err != nil {
		return portAnswer{}
	}
	defer conn.close()
	response, err := conn.get("/healthz", portTimeout)
	if err != nil {
		return portAnswer{accepted: errors.Is(err, os.ErrDeadlineExceeded)}
	}
	defer response.Body.Close()
	var body struct {
		LocalEndpoints *int `json:"localEndpoints"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&body)
	if err != nil || body.LocalEndpoints == nil {
		return portAnswer{}
	}
	return portAnswer{nodeIP: at.Addr(), endpoints: *body.LocalEndpoints}
}
