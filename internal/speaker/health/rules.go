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
	// unservedAfter is how long a port may refuse every connection before we take it that
	// whatever replaces kube-proxy here does not serve it.
	unservedAfter = 10 * time.Second
	rulesTimeout  = 2 * time.Second
)

// watchRules polls kube-proxy's count of a Service's local endpoints. kube-proxy's rules outlive it,
// so when it does not answer its last verdict stands, for as long as the endpoints that it counted do.
func (m *Monitor) watchRules(ctx context.Context, c *check, port uint16) {
	began := time.Now()
	var answer portAnswer
	var counted []netip.Addr
	for doubted := false; ; {
		targets := m.targets.Load()
		own := targets.Ports[port]
		answer = m.askHosts(ctx, targets.Hosts, answer.host, port)
		switch last := c.latest(); {
		case answer.endpoints > 0:
			doubted, counted = false, own
			m.record(c, Verdict{Known: true, OK: true, Endpoints: answer.endpoints})
		case answer.host.IsValid() && last.OK && !doubted:
			// A restarting kube-proxy opens the port just before it fills in the count.
			doubted, c.eagerUntil = true, time.Now().Add(slowPoll)
		case answer.host.IsValid():
			m.record(c, Verdict{Known: true, Finding: NoEndpoint, Problem: "counts no endpoint on this node"})
		case last.OK && slices.ContainsFunc(counted, func(ip netip.Addr) bool { return !slices.Contains(own, ip) }):
			m.record(c, Verdict{Known: true, Finding: Lapsed, Problem: "has not answered since a pod that it counted was told to stop"})
		case last.Known || time.Since(began) < unservedAfter:
		case answer.accepted:
			m.record(c, Verdict{Known: true, Finding: Hung, Problem: "accepts connections but does not answer"})
		default:
			m.record(c, passed())
		}
		if !m.rest(ctx, c) {
			return
		}
	}
}

// portAnswer is the outcome of asking a health check port.
type portAnswer struct {
	// host is the address that gave the count. It is zero if none did.
	host      netip.Addr
	endpoints int
	// accepted says that the port took a connection, and left it unanswered.
	accepted bool
}

// askHosts tries the host that answered last before the others.
func (m *Monitor) askHosts(ctx context.Context, hosts []netip.Addr, last netip.Addr, port uint16) portAnswer {
	first := max(slices.Index(hosts, last), 0)
	for i := range hosts {
		answer := m.askPort(ctx, netip.AddrPortFrom(hosts[(first+i)%len(hosts)], port))
		if answer.host.IsValid() || answer.accepted {
			return answer
		}
	}
	return portAnswer{}
}

// askPort ignores the status. That is 503 both for a count of zero and for a kube-proxy that is slow to write its rules.
func (m *Monitor) askPort(ctx context.Context, at netip.AddrPort) portAnswer {
	conn, err := m.dial(ctx, at)
	if err != nil {
		return portAnswer{}
	}
	defer conn.hangUp()
	response, err := conn.get("/healthz", rulesTimeout)
	if err != nil {
		return portAnswer{accepted: errors.Is(err, os.ErrDeadlineExceeded)}
	}
	defer response.Body.Close()
	var body struct {
		LocalEndpoints *int `json:"localEndpoints"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&body) != nil || body.LocalEndpoints == nil {
		return portAnswer{}
	}
	return portAnswer{host: at.Addr(), endpoints: *body.LocalEndpoints}
}
