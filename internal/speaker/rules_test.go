package speaker

import (
	"net/netip"
	"testing"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/speaker/health"
)

type fixedResults struct{ proxy, port, trace health.Result }

func (f fixedResults) ProxyResult(netip.AddrPort) health.Result { return f.proxy }
func (f fixedResults) PortResult(uint16) health.Result          { return f.port }
func (f fixedResults) TraceResult(netip.Addr) health.Result     { return f.trace }

func TestCheckRules(t *testing.T) {
	const eligible, keepsOnly, givesWay = "eligible", "keeps the address but takes none", "gives way"
	var none health.Result
	passes := health.Result{Known: true, OK: true}
	untraceable := health.Result{Known: true, OK: true, Diagnosis: health.Untraceable}
	found := func(diagnosis health.Diagnosis) health.Result {
		return health.Result{Known: true, Diagnosis: diagnosis}
	}
	catchingUp := health.Result{Diagnosis: health.RulesMissing}
	oldCount := found(health.CountOutdated)
	stopped := health.Result{Known: true}

	address := netip.MustParseAddr("192.0.2.1")
	cluster := speakerapi.Address{Forwarding: speakerapi.Forwarding{To: netip.AddrPortFrom(address, 80)}}
	local := speakerapi.Address{Forwarding: cluster.Forwarding, HealthCheckPort: 30000}
	claim := speakerapi.Address{Forwarding: cluster.Forwarding, HealthCheckPort: 30000, NeedsProxy: true}
	untracedClaim := speakerapi.Address{HealthCheckPort: 30000, NeedsProxy: true}
	rollout := claim
	rollout.Proxies = []speakerapi.Proxy{{Node: "node1", Draining: true}}

	for name, test := range map[string]struct {
		spec   speakerapi.Address
		checks fixedResults
		want   string
	}{
		"a claim needs no health port":       {claim, fixedResults{trace: passes, port: none}, eligible},
		"a claim outlives a hung kube-proxy": {claim, fixedResults{trace: passes, port: found(health.PortHung)}, eligible},
		"a count of zero always holds":       {claim, fixedResults{trace: passes, port: found(health.NoEndpoint)}, givesWay},
		"a count does not excuse the rules":  {claim, fixedResults{trace: found(health.RulesMissing), port: passes}, givesWay},
		"kube-proxy may still catch up":      {claim, fixedResults{trace: catchingUp, port: passes}, keepsOnly},
		"nothing has been traced yet":        {claim, fixedResults{trace: none, port: passes}, keepsOnly},
		"no trace and no answer":             {claim, fixedResults{trace: untraceable, port: none}, keepsOnly},
		"an operator that asks for no trace": {untracedClaim, fixedResults{port: passes}, eligible},

		"old rules and the old proxy serves": {rollout, fixedResults{proxy: passes, trace: found(health.RulesOutdated), port: passes}, eligible},
		"old rules and the old proxy stops":  {rollout, fixedResults{proxy: stopped, trace: found(health.RulesOutdated), port: passes}, givesWay},
		"old count and the old proxy serves": {rollout, fixedResults{proxy: passes, trace: untraceable, port: oldCount}, keepsOnly},
		"old count and the old proxy stops":  {rollout, fixedResults{proxy: stopped, trace: untraceable, port: oldCount}, givesWay},
		"the only proxy drains":              {rollout, fixedResults{proxy: passes, trace: found(health.RulesMissing), port: passes}, keepsOnly},

		"a Service with old rules":            {cluster, fixedResults{trace: found(health.RulesOutdated)}, givesWay},
		"a Service that cannot be traced":     {cluster, fixedResults{trace: untraceable}, eligible},
		"a Local Service and a hung port":     {local, fixedResults{trace: passes, port: found(health.PortHung)}, givesWay},
		"a Local Service whose rules are new": {local, fixedResults{trace: passes, port: oldCount}, eligible},
	} {
		result := localNode{name: "node1", checks: test.checks}.checkRules(address, test.spec)
		got := eligible
		switch {
		case !result.OK && result.Known:
			got = givesWay
		case !result.OK:
			got = keepsOnly
		}
		if got != test.want || !result.OK && result.Problem == "" {
			t.Errorf("%s: the node %s (%q), want: %s", name, got, result.Problem, test.want)
		}
	}
}

func TestRulesBehind(t *testing.T) {
	var none health.Result
	passes := health.Result{Known: true, OK: true}
	untraceable := health.Result{Known: true, OK: true, Diagnosis: health.Untraceable}
	outdated := health.Result{Known: true, Diagnosis: health.RulesOutdated}
	counts := func(endpoints int) health.Result { return health.Result{Known: true, OK: true, Endpoints: endpoints} }
	claim := func(endpoints ...speakerapi.Endpoint) speakerapi.Address {
		return speakerapi.Address{NeedsProxy: true, HealthCheckPort: 30000, Forwarding: speakerapi.Forwarding{Endpoints: endpoints}}
	}
	own := speakerapi.Endpoint{Node: "node1"}
	stopping := speakerapi.Endpoint{Node: "node1", Terminating: true}
	other := speakerapi.Endpoint{Node: "node2"}
	service := claim(own, own)
	service.NeedsProxy = false

	for name, test := range map[string]struct {
		spec   speakerapi.Address
		checks fixedResults
		want   bool
	}{
		"the new proxy is not counted":  {claim(own, own), fixedResults{trace: passes, port: counts(1)}, true},
		"the speaker has just started":  {claim(own, own), fixedResults{trace: none, port: none}, true},
		"a stopping proxy gets traffic": {claim(stopping, own), fixedResults{trace: outdated, port: counts(1)}, true},

		"both proxies are counted":    {claim(own, own, other), fixedResults{trace: passes, port: counts(2)}, false},
		"the old proxy is out":        {claim(stopping, own), fixedResults{trace: passes, port: counts(1)}, false},
		"no rollout and no answer":    {claim(own, other), fixedResults{trace: passes, port: none}, false},
		"nothing serves the port":     {claim(own, own), fixedResults{trace: passes, port: passes}, false},
		"kube-proxy has been swapped": {claim(own, own), fixedResults{trace: untraceable, port: counts(1)}, false},
		"a Service":                   {service, fixedResults{trace: passes, port: counts(1)}, false},
	} {
		got := localNode{name: "node1", checks: test.checks}.areRulesBehind(netip.MustParseAddr("192.0.2.1"), test.spec)
		if got != test.want {
			t.Errorf("%s: the rules are behind = %t, want %t", name, got, test.want)
		}
	}
}
