// Package contract holds a provider to what the docs promise of every provider, and to what it declares.
// Unless it is pointed at a real device it uses only loopback, and it needs no root. Clients come from several addresses in 127.0.0.0/8, as Linux allows.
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
}

// Start returns a server that has had no table yet. The suite shuts it down.
type Start func(t *testing.T, options Options) Server

// A clause adds what it needs to a table that it shares with the others, and returns its check.
// One Apply serves them all, since it may take a stock engine a second.
type testCase struct {
	name    string
	prepare func(s *fixture) check
}

type check func(t *testing.T)

type testGroup struct {
	name string
	run  func(*testing.T, *fixture)
}

// commonGroups hold for every provider. Each has a load balancer of its own.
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
	for _, each := range append(commonGroups(), testGroup{"Lifetime", lifetime}, testGroup{"CutShort", drainDeadline}) {
		t.Run(each.name, func(t *testing.T) { each.run(t, newProxyFixture(t, p, start)) })
	}
}

func withSharedTable(groups ...[]testCase) func(*testing.T, *fixture) {
	return func(t *testing.T, s *fixture) {
		clauses := slices.Concat(groups...)
		checks := make([]check, len(clauses))
		for i, each := range clauses {
			checks[i] = each.prepare(s)
		}
		s.apply(t)
		for i, each := range clauses {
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
