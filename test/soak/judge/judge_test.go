package judge

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/test/soak/schedule"
)

func at(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func span(from, to float64) Span { return Span{at(from), at(to)} }

func address(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }

func numbered(name string, last byte) AddressOwner {
	return AddressOwner{Name: name, UID: name, Addresses: []netip.Addr{address(last)}}
}

// scene has one frontend, Ready at address 1 since second 0.
type scene struct{ *Judge }

func frontend() schedule.Frontend { return schedule.Steady()[0] }

// fault records a fault that is injected at second 100 and repaired at 120. The cluster has recovered by 130.
func (s scene) fault(kind schedule.Fault, held byte) scene {
	s.RecordFault(Fault{Kind: kind, Held: []netip.Addr{address(held)}, Injection: span(100, 100), Repair: span(120, 120), Recovered: at(130)})
	return s
}

func (s scene) change(action schedule.Action, value string, second float64) scene {
	s.RecordChange(schedule.Change{Action: action, Frontend: frontend(), Value: value}, span(second, second+1))
	return s
}

func (s scene) request(second float64, edit func(*Request)) {
	r := Request{
		Span:     span(second, second+0.01),
		Frontend: frontend(),
		Address:  address(1),
		Probes:   schedule.Endpoints,
		Status:   200,
		Tenant:   frontend().Tenant,
		Pod:      schedule.Blue,
	}
	edit(&r)
	s.CheckRequest(r)
}

func good(*Request)       {}
func reset(r *Request)    { r.Error, r.Status, r.Tenant = "connection reset", 0, "" }
func redialed(r *Request) { r.Redialed = true }

func answered(probes schedule.Action, status int) func(*Request) {
	return func(r *Request) { r.Probes, r.Status, r.Tenant = probes, status, "" }
}

func (s scene) answers(last byte, from, to float64, hosts ...string) scene {
	for second := from; second <= to; second += 0.5 {
		s.CheckResponders(span(second, second+0.3), address(last), hosts)
	}
	return s
}

func (s scene) list(second float64, more ...AddressOwner) scene {
	s.CheckBalancers(at(second), append(more, numbered("web", 1)))
	return s
}

// write checks one write at the given second, with an idle period from second 50 to 60.
func (s scene) write(second float64, verb, resource, subresource string) {
	s.CheckWrites([]Write{
		{At: at(55), Resource: "leases"},
		{At: at(second), Verb: verb, Namespace: schedule.TenantA, Resource: resource, Subresource: subresource},
	}, span(50, 60))
}

func (s scene) uses(goroutines, files, memory int) {
	s.RecordBaseline(Usage{Role: "proxy", Goroutines: 30, Files: 20, MemoryKiB: 8 << 10})
	s.RecordBaseline(Usage{Role: "proxy", Goroutines: 10})
	s.CheckUsage(at(9), Usage{Role: "proxy", Goroutines: goroutines, Files: files, MemoryKiB: memory << 10})
}

func TestEachRuleIsChecked(t *testing.T) {
	const none Rule = ""
	for _, test := range []struct {
		name string
		want Rule
		play func(scene)
	}{
		{"a good answer", none, func(s scene) { s.request(50, good) }},
		{"a failure in calm", NoDrop, func(s scene) { s.request(50, reset) }},
		{"a 502", NoDrop, func(s scene) { s.request(50, answered(schedule.Endpoints, 502)) }},
		{"a 404 for the steady host", NoDrop, func(s scene) { s.request(50, answered(schedule.Endpoints, 404)) }},
		{"a failure just after Ready", ReadyIsTrue, func(s scene) { s.request(0.1, reset) }},
		{"a failure as the holder dies", none, func(s scene) { s.fault(schedule.KillNode, 1).request(103, reset) }},
		{"a failure before it dies", NoDrop, func(s scene) { s.fault(schedule.KillNode, 1).request(99, reset) }},
		{"a slow failover", FaultCost, func(s scene) { s.fault(schedule.KillNode, 1).request(104, reset) }},
		{"a dead speaker's longer window", none, func(s scene) { s.fault(schedule.KillSpeaker, 1).request(104, reset) }},
		{"a failure as a standby dies", FaultCost, func(s scene) { s.fault(schedule.KillNode, 2).request(100, reset) }},
		{"a failure as a node returns", FaultCost, func(s scene) { s.fault(schedule.KillNode, 1).request(121, reset) }},
		{"a failure as a partition heals", none, func(s scene) { s.fault(schedule.Partition, 2).request(121, reset) }},
		{"a failure with no API server", FaultCost, func(s scene) { s.fault(schedule.KillAPI, 1).request(100, reset) }},
		{"a failure with no heartbeats", FaultCost, func(s scene) { s.fault(schedule.CutHeartbeats, 1).request(100, reset) }},
		{"a failure as the holder's pods are cut off", none, func(s scene) { s.fault(schedule.IsolatePods, 1).request(112, reset) }},
		{"one long after", FaultCost, func(s scene) { s.fault(schedule.IsolatePods, 1).request(114, reset) }},
		{"a failure as nginx hangs", none, func(s scene) { s.fault(schedule.HangNginx, 1).request(112, reset) }},
		{"a slow escape from Traefik", FaultCost, func(s scene) { s.fault(schedule.HangTraefik, 1).request(116, reset) }},
		{"a failure beside a hung kube-proxy", FaultCost, func(s scene) { s.fault(schedule.HangKubeProxy, 1).request(105, reset) }},
		{"a failure beside a stale one", FaultCost, func(s scene) { s.fault(schedule.StaleKubeProxy, 1).request(100, reset) }},
		{"a failure as the standby stops receiving", FaultCost, func(s scene) { s.fault(schedule.StandbyCannotReceive, 2).request(101, reset) }},
		{"a failure as two nodes are cut apart", none, func(s scene) { s.fault(schedule.CutPeers, 2).request(101, reset) }},
		{"one when that should be settled", FaultCost, func(s scene) { s.fault(schedule.CutPeers, 1).request(110, reset) }},
		{"a failure on a lossy link", none, func(s scene) { s.fault(schedule.LosePackets, 1).request(119, reset) }},
		{"one on the other node's link", FaultCost, func(s scene) { s.fault(schedule.LosePackets, 2).request(119, reset) }},
		{"one after the loss", FaultCost, func(s scene) { s.fault(schedule.LosePackets, 1).request(124, reset) }},
		{"a closed connection", NoDrop, func(s scene) { s.request(50, redialed) }},
		{"one closed by a move", none, func(s scene) { s.fault(schedule.KillProxy, 1).request(106, redialed) }},
		{"one closed by a rollout", none, func(s scene) { s.change(schedule.Roll, "50s", 50).request(51, redialed) }},
		{"a failure in a rollout", NoDrop, func(s scene) { s.change(schedule.Roll, "50s", 50).request(51, reset) }},

		{"old endpoints, briefly", none, func(s scene) { s.change(schedule.Endpoints, schedule.Green, 50).request(60, good) }},
		{"old endpoints for long", ReadyIsTrue, func(s scene) { s.change(schedule.Endpoints, schedule.Green, 50).request(70, good) }},
		{"old endpoints in a fault", none, func(s scene) {
			s.fault(schedule.CutAPI, 1).change(schedule.Endpoints, schedule.Green, 101).request(140, good)
		}},
		{"old endpoints after it", ReadyIsTrue, func(s scene) {
			s.fault(schedule.CutAPI, 1).change(schedule.Endpoints, schedule.Green, 101).request(150, good)
		}},
		{"old endpoints that a fault brings back", ReadyIsTrue, func(s scene) {
			s.fault(schedule.KillProxy, 1).change(schedule.Endpoints, schedule.Green, 50).request(101, good)
		}},
		{"old endpoints once the new were served", ReadyIsTrue, func(s scene) {
			s.fault(schedule.KillProxy, 1).change(schedule.Endpoints, schedule.Green, 95)
			s.RecordServed(schedule.Change{Action: schedule.Endpoints, Frontend: frontend()}, at(96))
			s.request(103, good)
		}},
		{"a route yet to be written", none, func(s scene) { s.change(schedule.Route, "8081", 50).request(40, answered(schedule.Route, 404)) }},
		{"a missing route", ReadyIsTrue, func(s scene) { s.change(schedule.Route, "8081", 50).request(70, answered(schedule.Route, 404)) }},
		{"an old certificate", ReadyIsTrue, func(s scene) {
			s.change(schedule.Certificate, "2", 50).request(70, func(r *Request) { r.Probes, r.Serial = schedule.Certificate, "1" })
		}},

		{"a closed route", none, func(s scene) {
			s.change(schedule.BadRule, schedule.Present, 9).request(50, answered(schedule.BadRule, 503))
		}},
		{"an open route", Closed, func(s scene) { s.request(50, func(r *Request) { r.Probes = schedule.BadRule }) }},
		{"another's backend, even in a window", Isolation, func(s scene) {
			s.fault(schedule.KillNode, 1).request(100, func(r *Request) { r.Tenant = schedule.TenantB })
		}},
		{"another's certificate", Isolation, func(s scene) { s.request(50, func(r *Request) { r.CertificateOf = schedule.TenantB }) }},

		{"a shared address", OneOwner, func(s scene) { s.list(5, numbered("other", 1)) }},
		{"a new address", NoRenumber, func(s scene) { s.CheckOwners(at(5), []AddressOwner{numbered("web", 2)}) }},
		{"a lost address", NoRenumber, func(s scene) { s.CheckOwners(at(5), []AddressOwner{{Name: "web", UID: "web"}}) }},
		{"an early reuse", ReusedLast, func(s scene) { s.list(5, numbered("a", 2)).list(6).list(7, numbered("b", 2)) }},
		{"reuse in order", none, func(s scene) {
			s.list(5, numbered("a", 2)).list(6, numbered("b", 3)).list(600).list(601, numbered("c", 2))
		}},
		{"reuse out of order", ReusedLast, func(s scene) {
			s.list(5, numbered("a", 2)).list(6, numbered("b", 3)).list(600).list(601, numbered("c", 3))
		}},

		{"a handover's overlap", none, func(s scene) {
			s.fault(schedule.KillProxy, 1).answers(1, 99, 99, "x").answers(1, 100, 100.5, "x", "y").answers(1, 101, 140, "y")
		}},
		{"two answerers", OneHolder, func(s scene) { s.fault(schedule.CutHeartbeats, 1).answers(1, 101, 103, "x", "y") }},
		{"two in a partition", none, func(s scene) {
			s.fault(schedule.Partition, 1).answers(1, 99, 99, "x").answers(1, 101, 123, "x", "y").answers(1, 123.5, 130, "y")
		}},
		{"two after it", OneHolder, func(s scene) { s.fault(schedule.Partition, 1).answers(1, 101, 126, "x", "y") }},
		{"pre-emption", HolderStays, func(s scene) { s.fault(schedule.KillNode, 1).answers(1, 101, 124, "y").answers(1, 125, 125, "x") }},
		{"two until the operator settles it", none, func(s scene) {
			s.fault(schedule.CutPeers, 1).answers(1, 99, 99, "x").answers(1, 101, 104, "x", "y").answers(1, 104.5, 130, "y")
		}},
		{"two that it does not settle", OneHolder, func(s scene) { s.fault(schedule.CutOneWay, 1).answers(1, 101, 119, "x", "y") }},
		{"a move under packet loss", HolderStays, func(s scene) {
			s.fault(schedule.LosePackets, 1).answers(1, 99, 100, "x").answers(1, 101, 101, "y")
		}},
		{"silence under packet loss", ReadyIsTrue, func(s scene) { s.fault(schedule.LosePackets, 1).answers(1, 101, 105) }},
		{"a move to a standby that cannot receive", HolderStays, func(s scene) {
			s.fault(schedule.StandbyCannotReceive, 2).answers(1, 99, 100, "x").answers(1, 101, 101, "y")
		}},
		{"one announcement from that standby", HolderStays, func(s scene) {
			s.fault(schedule.StandbyCannotReceive, 2).answers(1, 99, 100, "x").answers(1, 101, 101, "x", "y").answers(1, 101.5, 130, "x")
		}},
		{"a last answer from a holder that receives again", none, func(s scene) {
			s.fault(schedule.HolderCannotReceive, 1).answers(1, 103, 119.5, "y").answers(1, 120, 120, "x", "y").answers(1, 120.5, 130, "y")
		}},
		{"a move back to it", HolderStays, func(s scene) {
			s.fault(schedule.HolderCannotReceive, 1).answers(1, 103, 119.5, "y").answers(1, 120, 120, "x", "y").answers(1, 120.5, 130, "x")
		}},
		{"a move away from a hung kube-proxy", none, func(s scene) {
			s.fault(schedule.HangKubeProxy, 1).answers(1, 99, 118, "x").answers(1, 119, 130, "y")
		}},
		{"silence", ReadyIsTrue, func(s scene) { s.answers(1, 50, 54) }},
		{"silence after deletion", none, func(s scene) {
			s.RecordRemoval(address(1))
			s.answers(1, 50, 90)
		}},
		{"an answer for a freed address", NothingLeft, func(s scene) { s.answers(2, 50, 70, "x") }},
		{"one from a speaker that is out of touch", none, func(s scene) { s.fault(schedule.CutFeed, 1).answers(2, 101, 130, "x") }},

		{"a status write", none, func(s scene) { s.write(9, "patch", "ingresses", "status") }},
		{"a finalizer", none, func(s scene) { s.write(9, "patch", "loadbalancerclaims", "") }},
		{"a deleted claim", UsersSpec, func(s scene) { s.write(9, "delete", "loadbalancerclaims", "") }},
		{"a written Secret", UsersSpec, func(s scene) { s.write(9, "update", "secrets", "") }},
		{"a written Service", UsersSpec, func(s scene) { s.write(9, "patch", "services", "") }},
		{"a Gateway's alias", none, func(s scene) {
			s.CheckWrites([]Write{
				{At: at(55), Resource: "leases"},
				{Verb: "create", Namespace: schedule.TenantA, Resource: "services", Name: "front-berth"},
			}, span(50, 60))
		}},
		{"a write at rest", NoIdleWrites, func(s scene) { s.write(51, "create", "events", "") }},
		{"an empty audit log", NoIdleWrites, func(s scene) { s.CheckWrites(nil, span(50, 60)) }},
		{"an edited spec", UsersSpec, func(s scene) { s.CheckObject(at(9), "web", Stored{"u", 1}, Stored{"u", 2}) }},
		{"an untouched spec", none, func(s scene) { s.CheckObject(at(9), "web", Stored{"u", 1}, Stored{"u", 1}) }},

		{"modest growth", none, func(s scene) { s.uses(50, 120, 24) }},
		{"leaked goroutines", NoLeak, func(s scene) { s.uses(51, 20, 8) }},
		{"leaked files", NoLeak, func(s scene) { s.uses(30, 121, 8) }},
		{"leaked memory", NoLeak, func(s scene) { s.uses(30, 20, 25) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := scene{New([]netip.Addr{address(1), address(2), address(3)})}
			s.list(0).RecordReady(address(1), at(0))
			test.play(s)
			got := s.Report()
			if test.want == none && len(got) > 0 || test.want != none && (len(got) != 1 || got[0].Rule != test.want) {
				t.Errorf("got %v, want %q", got, test.want)
			}
		})
	}
}

func TestRepeatsAreCountedAndReportedOnce(t *testing.T) {
	s := scene{New([]netip.Addr{address(1)})}
	s.request(50, reset)
	s.request(51, reset)
	if got := s.Report(); len(got) != 1 || got[0].Count != 2 || len(s.Report()) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestLeft(t *testing.T) {
	got := LeftoverObjects([]string{"service/feed"}, []string{"service/feed", "secret/berth-ca", "secret/web"})
	if !slices.Equal(got, []string{"secret/web"}) {
		t.Errorf("got %q", got)
	}
}
