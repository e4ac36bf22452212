// Package contract tests that a provider does what the docs promise of every provider, and has the features that it declares.
// Each provider's tests call Run or RunRemote.
//
// Read contract.go first. fixture.go builds the route table, backends.go starts backends, and client.go sends requests.
// features.go maps each feature to its check. Most other files hold the checks of one topic.
//
// The suite needs no root, and uses only loopback unless it is pointed at a real device.
// Clients use several addresses in 127.0.0.0/8, as Linux allows.
package contract

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// Options are what a server must be started with.
type Options struct {
	Logger    *slog.Logger
	AccessLog io.Writer
	Listen    func(routing.Listener) ([]net.Listener, error)
	ListenUDP func(routing.Listener) ([]*net.UDPConn, error)
}

// Server is a proxy of any provider.
type Server interface {
	Apply(table *routing.Table) error
	Retire()
	FollowRequests() func(now time.Time) []time.Time
	Shutdown(ctx context.Context) error
	AdminHandler() http.Handler
	Traffic(ctx context.Context) trafficapi.Report
}

// Start returns a server that has had no table yet. The suite shuts it down.
type Start func(t *testing.T, options Options) Server

// testCase is a test that shares one route table with other cases. prepare adds the case's routes and returns its check.
// The table is shared because one Apply may take nginx or Traefik a second.
type testCase struct {
	name    string
	prepare func(s *fixture) check
}

// check makes a case's assertions, after the table has been applied.
type check func(t *testing.T)

type testGroup struct {
	name string
	run  func(*testing.T, *fixture)
}

// commonGroups lists the tests that every provider must pass. Each group gets its own load balancer.
func commonGroups() []testGroup {
	return []testGroup{
		{"Serving", withSharedTable(protocolCases(), responseCases(), filterCases())},
		{"Features", withSharedTable(featureCases())},
		{"TenantText", withSharedTable(textCases())},
		{"Matching", matching},
		{"Certificates", certificates},
		{"Changes", changes},
		{"Gateways", withSharedTable(gatewayCases())},
		{"SharedPorts", sharedPorts},
	}
}

// Run checks the whole contract of a provider that has proxies.
func Run(t *testing.T, p capability.Provider, start Start) {
	proxyGroups := []testGroup{{"Traffic", traffic}, {"Lifetime", lifetime}, {"CutShort", drainDeadline}}
	for _, each := range append(commonGroups(), proxyGroups...) {
		t.Run(each.name, func(t *testing.T) { each.run(t, newProxyFixture(t, p, start)) })
	}
}

// withSharedTable returns a test that prepares all the cases, applies the table once, and runs each check as a subtest.
func withSharedTable(groups ...[]testCase) func(*testing.T, *fixture) {
	return func(t *testing.T, s *fixture) {
		cases := slices.Concat(groups...)
		checks := make([]check, len(cases))
		for i, each := range cases {
			checks[i] = each.prepare(s)
		}
		s.apply(t)
		for i, each := range cases {
			t.Run(each.name, checks[i])
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
