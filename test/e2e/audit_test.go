//go:build e2e

package e2e

import (
	"slices"
	"time"

	"github.com/berth-lb/berth/test/onlab"
)

// callsByBerth lists the requests of Berth's service accounts since a time.
func (c *cluster) callsByBerth(since time.Time) []onlab.Call {
	c.t.Helper()
	calls, err := onlab.CallsByBerth(since)
	must(c.t, err)
	return calls
}

// timeSpans lists the periods in which Berth has no roles: a starting API server has not read them yet, or an uninstall
// has deleted them.
type timeSpans [][2]time.Time

func (s *timeSpans) add(from, to time.Time) { *s = append(*s, [2]time.Time{from, to}) }

func (s *timeSpans) contain(at time.Time) bool {
	return slices.ContainsFunc(*s, func(span [2]time.Time) bool { return at.After(span[0]) && at.Before(span[1]) })
}

func (c *cluster) expectNothingForbidden(since time.Time) {
	c.t.Helper()
	for _, call := range c.callsByBerth(since) {
		if call.Annotations["authorization.k8s.io/decision"] == "forbid" && !c.roleless.contain(call.Received) {
			c.t.Errorf("the shipped RBAC refused %s", call)
			return
		}
	}
}
