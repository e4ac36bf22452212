//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// webApp is the usual set-up: the claim web, serving appHost from the Service app through the Ingress app.
type webApp struct {
	*team
	web     *berthv1.LoadBalancerClaim
	address netip.Addr
}

const appHost = "www.example.test"

// newWebApp creates a webApp, waits for Ready, and checks that the very first request succeeds. Berth guarantees that
// because the claim is created last.
func (m *team) newWebApp(settings berthv1.Settings) webApp {
	m.t.Helper()
	s := m.startWebApp("", settings)
	s.address = m.awaitReady(s.web)
	if err := s.serves(); err != nil {
		m.t.Fatalf("the first request after Ready: %v", err)
	}
	return s
}

// startWebApp creates a webApp without waiting for its claim.
func (m *team) startWebApp(class string, settings berthv1.Settings) webApp {
	m.t.Helper()
	m.deployEcho("app", 1)
	m.create(m.ingress("app", "web", rule(appHost, prefix("/", "app"))))
	return webApp{team: m, web: m.claimOf(class, "web", settings)}
}

func (s webApp) at(address string) webApp {
	s.address = netip.MustParseAddr(address)
	return s
}

func (s webApp) serves() error { return s.servesOn(80) }

func (s webApp) servesOn(port uint16) error {
	got, err := request{to: netip.AddrPortFrom(s.address, port), url: "http://" + appHost + "/"}.echo()
	if err == nil && got.Namespace != s.namespace {
		return fmt.Errorf("%s was answered by namespace %s, want %s", s.address, got.Namespace, s.namespace)
	}
	return err
}

// awaitAddresses waits for both the claim and its Ingress to list exactly these.
func (s webApp) awaitAddresses(want ...string) {
	s.t.Helper()
	s.awaitClaimAddresses(want...)
	s.awaitIngressAddresses("app", want...)
}

func (s webApp) awaitClaimAddresses(want ...string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the claim to list %v", want), func() error {
		s.refresh(s.web)
		if !slices.Equal(s.web.Status.Addresses, want) {
			return fmt.Errorf("its status is %+v", s.web.Status)
		}
		return nil
	})
}
