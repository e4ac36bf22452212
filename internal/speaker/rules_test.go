package speaker

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/health"
)

type fixedVerdicts struct{ proxy, port, path health.Verdict }

func (f fixedVerdicts) Proxy(netip.AddrPort) health.Verdict { return f.proxy }
func (f fixedVerdicts) Rules(uint16) health.Verdict         { return f.port }
func (f fixedVerdicts) Path(netip.Addr) health.Verdict      { return f.path }

func TestJudgeRules(t *testing.T) {
	const eligible, keepsOnly, givesWay = "eligible", "keeps the address but takes none", "gives way"
	var none health.Verdict
	passes := health.Verdict{Known: true, OK: true}
	untraceable := health.Verdict{Known: true, OK: true, Finding: health.Untraceable}
	found := func(finding health.Finding) health.Verdict { return health.Verdict{Known: true, Finding: finding} }
	stopped := health.Verdict{Known: true}

	address := netip.MustParseAddr("192.0.2.1")
	cluster := speakerapi.Address{Forwarding: speakerapi.Forwarding{To: netip.AddrPortFrom(address, 80)}}
	local := speakerapi.Address{Forwarding: cluster.Forwarding, HealthCheckPort: 30000}
	claim := speakerapi.Address{Forwarding: cluster.Forwarding, HealthCheckPort: 30000, NeedsProxy: true}
	rollout := claim
	rollout.Proxies = []speakerapi.Proxy{{Node: "node1", Draining: true}}

	for name, test := range map[string]struct {
		spec   speakerapi.Address
		checks fixedVerdicts
		want   string
	}{
		"a claim needs no health port":       {claim, fixedVerdicts{path: passes, port: none}, eligible},
		"a claim outlives a hung kube-proxy": {claim, fixedVerdicts{path: passes, port: found(health.Hung)}, eligible},
		"a count of zero always holds":       {claim, fixedVerdicts{path: passes, port: found(health.NoEndpoint)}, givesWay},
		"a count does not excuse the rules":  {claim, fixedVerdicts{path: found(health.Missing), port: passes}, givesWay},
		"kube-proxy may still catch up":      {claim, fixedVerdicts{path: health.Verdict{Finding: health.Missing}, port: passes}, keepsOnly},
		"nothing has been traced yet":        {claim, fixedVerdicts{path: none, port: passes}, keepsOnly},
		"no trace and no answer":             {claim, fixedVerdicts{path: untraceable, port: none}, keepsOnly},
		"an operator that asks for no trace": {speakerapi.Address{HealthCheckPort: 30000, NeedsProxy: true}, fixedVerdicts{port: passes}, eligible},

		"old rules and the old proxy serves": {rollout, fixedVerdicts{proxy: passes, path: found(health.Outdated), port: passes}, eligible},
		"old rules and the old proxy stops":  {rollout, fixedVerdicts{proxy: stopped, path: found(health.Outdated), port: passes}, givesWay},
		"old count and the old proxy serves": {rollout, fixedVerdicts{proxy: passes, path: untraceable, port: found(health.Lapsed)}, keepsOnly},
		"old count and the old proxy stops":  {rollout, fixedVerdicts{proxy: stopped, path: untraceable, port: found(health.Lapsed)}, givesWay},
		"the only proxy drains":              {rollout, fixedVerdicts{proxy: passes, path: found(health.Missing), port: passes}, keepsOnly},

		"a Service with old rules":            {cluster, fixedVerdicts{path: found(health.Outdated)}, givesWay},
		"a Service that cannot be traced":     {cluster, fixedVerdicts{path: untraceable}, eligible},
		"a Local Service and a hung port":     {local, fixedVerdicts{path: passes, port: found(health.Hung)}, givesWay},
		"a Local Service whose rules are new": {local, fixedVerdicts{path: passes, port: found(health.Lapsed)}, eligible},
	} {
		verdict := localNode{name: "node1", checks: test.checks}.judgeRules(address, test.spec)
		got := eligible
		switch {
		case !verdict.OK && verdict.Known:
			got = givesWay
		case !verdict.OK:
			got = keepsOnly
		}
		if got != test.want || !verdict.OK && verdict.Problem == "" {
			t.Errorf("%s: the node %s (%q), want: %s", name, got, verdict.Problem, test.want)
		}
	}
}

func TestRulesBehind(t *testing.T) {
	var none health.Verdict
	passes := health.Verdict{Known: true, OK: true}
	untraceable := health.Verdict{Known: true, OK: true, Finding: health.Untraceable}
	outdated := health.Verdict{Known: true, Finding: health.Outdated}
	counts := func(endpoints int) health.Verdict { return health.Verdict{Known: true, OK: true, Endpoints: endpoints} }
	claim := func(endpoints ...speakerapi.Endpoint) speakerapi.Address {
		return speakerapi.Address{NeedsProxy: true, HealthCheckPort: 30000, Forwarding: speakerapi.Forwarding{Endpoints: endpoints}}
	}
	own, stopping, other := speakerapi.Endpoint{Node: "node1"}, speakerapi.Endpoint{Node: "node1", Terminating: true}, speakerapi.Endpoint{Node: "node2"}
	service := claim(own, own)
	service.NeedsProxy = false

	for name, test := range map[string]struct {
		spec   speakerapi.Address
		checks fixedVerdicts
		want   bool
	}{
		"the new proxy is not counted":  {claim(own, own), fixedVerdicts{path: passes, port: counts(1)}, true},
		"the speaker has just started":  {claim(own, own), fixedVerdicts{path: none, port: none}, true},
		"a stopping proxy gets traffic": {claim(stopping, own), fixedVerdicts{path: outdated, port: counts(1)}, true},

		"both proxies are counted":    {claim(own, own, other), fixedVerdicts{path: passes, port: counts(2)}, false},
		"the old proxy is out":        {claim(stopping, own), fixedVerdicts{path: passes, port: counts(1)}, false},
		"no rollout and no answer":    {claim(own, other), fixedVerdicts{path: passes, port: none}, false},
		"nothing serves the port":     {claim(own, own), fixedVerdicts{path: passes, port: passes}, false},
		"kube-proxy has been swapped": {claim(own, own), fixedVerdicts{path: untraceable, port: counts(1)}, false},
		"a Service":                   {service, fixedVerdicts{path: passes, port: counts(1)}, false},
	} {
		got := localNode{name: "node1", checks: test.checks}.rulesBehind(netip.MustParseAddr("192.0.2.1"), test.spec)
		if got != test.want {
			t.Errorf("%s: the rules are behind = %t, want %t", name, got, test.want)
		}
	}
}
