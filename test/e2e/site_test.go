//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"slices"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

// site is the usual set-up: the claim web, serving siteHost from the Service app through the Ingress app.
type site struct {
	*team
	web     *berthv1.LoadBalancerClaim
	address netip.Addr
}

const siteHost = "www.example.test"

// newSite makes the claim last, and so can hold Berth to its word: the first request after Ready succeeds.
func (m *team) newSite(settings berthv1.Settings) site {
	m.t.Helper()
	s := m.startSite("", settings)
	s.address = m.awaitReady(s.web)
	if err := s.serves(); err != nil {
		m.t.Fatalf("the first request after Ready: %v", err)
	}
	return s
}

// startSite does not wait for the claim.
func (m *team) startSite(class string, settings berthv1.Settings) site {
	m.t.Helper()
	m.deployEcho("app", 1)
	m.create(m.ingress("app", "web", rule(siteHost, prefix("/", "app"))))
	return site{team: m, web: m.claimOf(class, "web", settings)}
}

func (s site) at(address string) site {
	s.address = netip.MustParseAddr(address)
	return s
}

func (s site) serves() error { return s.servesOn(80) }

func (s site) servesOn(port uint16) error {
	got, err := request{to: netip.AddrPortFrom(s.address, port), url: "http://" + siteHost + "/"}.echo()
	if err == nil && got.Namespace != s.namespace {
		return fmt.Errorf("%s was answered by namespace %s, want %s", s.address, got.Namespace, s.namespace)
	}
	return err
}

// awaitAddresses waits for both the claim and its Ingress to list exactly these.
func (s site) awaitAddresses(want ...string) {
	s.t.Helper()
	s.awaitClaimAddresses(want...)
	s.awaitIngressAddresses("app", want...)
}

func (s site) awaitClaimAddresses(want ...string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the claim to list %v", want), func() error {
		if s.refresh(s.web); !slices.Equal(s.web.Status.Addresses, want) {
			return fmt.Errorf("its status is %+v", s.web.Status)
		}
		return nil
	})
}
