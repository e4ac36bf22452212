//go:build e2e && verify

package e2e

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"testing"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/traffic"
)

// It is not parallel, since its load would slow the other tests' requests.
func TestASmallProxyCarriesALot(t *testing.T) {
	const routes, uploadSize, offered, wantServed = 1000, 1 << 30, 10_000, 1000
	c := withBerth(t)
	m := c.newTeam("small", "edit")
	host := func(route int) string { return fmt.Sprintf("site%d.example.test", route) }
	m.deployEcho("app", 1)
	// Each Service has a port of its own on the same pod, which tells who answered.
	for i := range reply.Ports {
		name := fmt.Sprint("app", i)
		m.expose(name, "app", reply.FirstPort+i, 1)
		ingress := m.ingress(name, "web")
		for route := i; route < routes; route += reply.Ports {
			ingress.Spec.Rules = append(ingress.Spec.Rules, rule(host(route), prefix("/", name)))
		}
		m.create(ingress)
	}
	claim := m.claim("web", berthv1.Settings{Replicas: new(int32(1)), Resources: limits("50m", "50Mi")})
	address := m.awaitReady(claim)
	eventually(t, "one small proxy", func() error { return c.checkProxies(claim, 1, "50m", "50Mi") })
	before, to := c.proxies(claim)[0], netip.AddrPortFrom(address, 80)
	answers := func(route int) error {
		got, err := get(address, "http://"+host(route)+"/").echo()
		if want := reply.FirstPort + route%reply.Ports; err == nil && got.Port != want {
			return fmt.Errorf("%s was answered by port %d, want %d", host(route), got.Port, want)
		}
		return err
	}

	t.Run("1,000 routes", func(t *testing.T) {
		for route := range routes {
			must(t, answers(route))
		}
	})
	t.Run("a 1 GiB upload", func(t *testing.T) {
		sum := crc32.NewIEEE()
		got, err := upload(t.Context(), to, host(0), io.TeeReader(rand.NewChaCha8([32]byte{}), sum), uploadSize)
		must(t, err)
		if got.BodyLength != uploadSize || got.BodySum != sum.Sum32() {
			t.Errorf("the backend got %d bytes with sum %x, want %d with %x", got.BodyLength, got.BodySum, uploadSize, sum.Sum32())
		}
	})
	t.Run("10,000 connections", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		report := traffic.Crowd(ctx, to, host(0), offered)
		t.Logf("%d served, %d refused, %d neither", report.Served, report.Refused, len(report.Failures))
		if report.Served < wantServed || len(report.Failures) > 0 {
			t.Errorf("want %d or more served, and the rest refused: %v", wantServed, errors.Join(report.Failures[:min(len(report.Failures), 5)]...))
		}
		eventually(t, "new connections to be answered", func() error {
			for route := range steadyRequests {
				if err := answers(route); err != nil {
					return err
				}
			}
			return nil
		})
	})

	after := c.proxies(claim)
	if len(after) != 1 || after[0].UID != before.UID || after[0].Status.ContainerStatuses[0].RestartCount != 0 {
		t.Fatalf("proxy %s was restarted or replaced: %+v", before.Name, after)
	}
	must(t, onlab.CheckRunning(after[0], time.Time{}))
}

// upload posts the first bytes of body, and expects an echo backend's reply.
func upload(ctx context.Context, to netip.AddrPort, host string, body io.Reader, size int64) (reply.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+to.String()+"/", io.LimitReader(body, size))
	if err != nil {
		return reply.Reply{}, err
	}
	outgoing.Host, outgoing.ContentLength = host, size
	incoming, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(outgoing)
	if err != nil {
		return reply.Reply{}, err
	}
	defer incoming.Body.Close()
	answer, err := io.ReadAll(incoming.Body)
	if err != nil {
		return reply.Reply{}, err
	}
	return response{status: incoming.StatusCode, body: answer}.echoed()
}
