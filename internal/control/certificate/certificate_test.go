package certificate

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/test/certtest"
)

func newOwn(t testing.TB, now time.Time) Bundle {
	t.Helper()
	made, changed, err := EnsureOwnCA(nil, now)
	if err != nil || !changed {
		t.Fatalf("changed is %t, error %v", changed, err)
	}
	return made
}

func read(t *testing.T, stored Bundle, now time.Time) *CA {
	t.Helper()
	ca, problem := ReadCA(stored, "Secret a/b", "ask", now)
	if problem != nil {
		t.Fatal(problem.Message())
	}
	return ca
}

// issued issues a certificate, and checks that the CA would then keep it.
func issued(t *testing.T, ca *CA, now time.Time, names ...string) Bundle {
	t.Helper()
	decision := ca.Decide(Bundle{}, names, now)
	if decision.Replacement == nil {
		t.Fatalf("nothing was issued: %s %+v", decision.Message, decision.Problem)
	}
	if again := ca.Decide(*decision.Replacement, names, now); again.Replacement != nil || again.Message != decision.Message {
		t.Fatalf("a new certificate is not kept: %s, then %s", decision.Message, again.Message)
	}
	return *decision.Replacement
}

func bundleOf(ca *certtest.CA, issuers ...*certtest.CA) Bundle {
	bundle := Bundle{Chain: ca.Certificate, Key: ca.Key}
	for _, issuer := range issuers {
		bundle.Chain = slices.Concat(bundle.Chain, issuer.Certificate)
	}
	return bundle
}

func TestACertificateHasItsNamesAndNoOthers(t *testing.T) {
	now := time.Now()
	got := issued(t, read(t, newOwn(t, now), now), now, "192.0.2.1", "2001:db8::1", "Node1.LAN.", "*.shop.test")
	for name, want := range map[string]bool{
		"192.0.2.1": true, "2001:db8::1": true, "node1.lan": true, "a.shop.test": true,
		"192.0.2.2": false, "shop.test": false,
	} {
		if err := certtest.Verify(got.Chain, got.Root, name, now); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
	if chain := decodeCertificates(got.Chain); len(chain) != 1 || chain[0].IsCA {
		t.Errorf("the chain has %d certificates, or can sign", len(chain))
	}
}

func TestWhenToReissue(t *testing.T) {
	start := time.Now()
	own, names := newOwn(t, start.Add(-10*day)), []string{"192.0.2.1", "2001:db8::1", "a.test"}
	first := issued(t, read(t, own, start), start, names...)
	sameName := certtest.NewCA(t, decodeCertificates(own.Chain)[0].Subject.CommonName, nil, nil)
	forged := issued(t, read(t, bundleOf(sameName), start), start, names...)
	for why, each := range map[string]struct {
		ca, stored Bundle
		names      []string
		after      time.Duration
		want       bool
	}{
		"nothing changed":         {own, first, names, 0, false},
		"another spelling":        {own, first, []string{"A.test", "2001:DB8:0::1", "192.0.2.1", "a.test"}, 0, false},
		"a month is left":         {own, first, names, 59 * day, false},
		"a third is left":         {own, first, names, 60 * day, true},
		"it expired":              {own, first, names, 400 * day, true},
		"the clock went back":     {own, first, names, -day, true},
		"an address changed":      {own, first, []string{"192.0.2.2", "2001:db8::1", "a.test"}, 0, true},
		"a name came":             {own, first, append(slices.Clone(names), "b.test"), 0, true},
		"a name went":             {own, first, names[:2], 0, true},
		"another CA":              {newOwn(t, start), first, names, 0, true},
		"another key, same name":  {own, Bundle{forged.Chain, forged.Key, first.Root}, names, 0, true},
		"its key was overwritten": {own, Bundle{first.Chain, own.Key, first.Root}, names, 0, true},
		"its root was removed":    {own, Bundle{first.Chain, first.Key, nil}, names, 0, true},
	} {
		now := start.Add(each.after)
		if got := read(t, each.ca, now).Decide(each.stored, each.names, now); (got.Replacement != nil) != each.want || got.Problem != nil {
			t.Errorf("%s: reissued is %t, problem %+v", why, got.Replacement != nil, got.Problem)
		}
	}
}

func TestTwelveYearsWithNoGap(t *testing.T) {
	start := time.Now()
	own := newOwn(t, start)
	firstRoot := own.Chain
	var stored Bundle
	var renewals, reissues int
	for now := start; now.Before(start.AddDate(12, 0, 0)); now = now.Add(10 * day) {
		kept, changed, err := EnsureOwnCA(&own, now)
		if err != nil {
			t.Fatal(err)
		}
		own = kept
		if changed {
			renewals++
		}
		if decision := read(t, own, now).Decide(stored, []string{"192.0.2.1"}, now); decision.Replacement != nil {
			stored = *decision.Replacement
			reissues++
		}
		// The alert for an expiring certificate fires at 14 days.
		ahead := now.Add(15 * day)
		if err := certtest.Verify(stored.Chain, stored.Root, "192.0.2.1", ahead); err != nil {
			t.Fatalf("at %s: %v", now, err)
		}
		if err := certtest.Verify(stored.Chain, firstRoot, "192.0.2.1", ahead); err != nil && ahead.Before(start.Add(caLifetime)) {
			t.Fatalf("at %s, a client with the first CA certificate: %v", now, err)
		}
	}
	if renewals != 1 || reissues < 73 || reissues > 75 {
		t.Errorf("the CA was renewed %d times and the certificate %d", renewals, reissues)
	}
}

func TestOnlyBerthsOwnUndamagedCAIsRenewed(t *testing.T) {
	now := time.Now()
	own := newOwn(t, now)
	for why, stored := range map[string]Bundle{
		"an admin's": bundleOf(certtest.NewCA(t, "Corp", nil, nil)),
		"keyless":    {Chain: own.Chain},
		"empty":      {},
	} {
		if kept, changed, err := EnsureOwnCA(&stored, now.Add(caLifetime)); changed || err != nil || !bytes.Equal(kept.Chain, stored.Chain) {
			t.Errorf("%s: changed is %t, error %v", why, changed, err)
		}
	}
}

func TestACertificateEndsWithItsCA(t *testing.T) {
	now := time.Now()
	root := certtest.NewCA(t, "Root", nil, func(c *x509.Certificate) { c.NotAfter = now.Add(40 * day) })
	stored := bundleOf(certtest.NewCA(t, "Corp", root, nil), root)
	got := issued(t, read(t, stored, now), now, "a.test")
	if end := decodeCertificates(got.Chain)[0].NotAfter; !end.Equal(decodeCertificates(root.Certificate)[0].NotAfter) {
		t.Errorf("it ends at %s", end)
	}
	for after, want := range map[time.Duration]string{9 * day: ReasonIssued, 39 * day: ReasonCAExpiring} {
		decision := read(t, stored, now.Add(after)).Decide(got, []string{"a.test"}, now.Add(after))
		if decision.Replacement != nil || decision.Reason != want {
			t.Errorf("after %s: reissued is %t, reason %s", after, decision.Replacement != nil, decision.Reason)
		}
	}
}

func TestAnIntermediateCA(t *testing.T) {
	now := time.Now()
	root, unrelated := certtest.NewCA(t, "Root", nil, nil), certtest.NewCA(t, "Unrelated", nil, nil)
	corp := certtest.NewCA(t, "Corp", root, nil)
	mixedFile := slices.Concat(unrelated.Certificate, root.Key, root.Certificate)
	for why, each := range map[string]struct {
		stored    Bundle
		published []byte
	}{
		"the root is last":      {bundleOf(corp, root), root.Certificate},
		"the root is in ca.crt": {Bundle{corp.Certificate, corp.Key, mixedFile}, root.Certificate},
		"the root is left out":  {bundleOf(corp), corp.Certificate},
	} {
		got := issued(t, read(t, each.stored, now), now, "a.test")
		if err := certtest.Verify(got.Chain, root.Certificate, "a.test", now); err != nil || !bytes.Equal(got.Root, each.published) {
			t.Errorf("%s: %v, and published\n%s", why, err, got.Root)
		}
	}
}

func TestACAsNameConstraintsAreKept(t *testing.T) {
	now := time.Now()
	ca := read(t, bundleOf(certtest.NewCA(t, "Corp", nil, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.test"} })), now)
	stored := issued(t, ca, now, "a.corp.test")
	got := ca.Decide(stored, []string{"a.other.test"}, now)
	if got.Replacement != nil || got.Problem == nil || got.Problem.Reason != ReasonCannotIssue ||
		!strings.Contains(got.Problem.Message(), "a.other.test") {
		t.Errorf("got %+v", got.Problem)
	}
}

func TestABadCAIsExplained(t *testing.T) {
	now := time.Now()
	with := func(edit func(*x509.Certificate)) *certtest.CA { return certtest.NewCA(t, "Corp", nil, edit) }
	good, expired := with(nil), with(func(c *x509.Certificate) { c.NotAfter = now.Add(-time.Hour) })
	underExpired := certtest.NewCA(t, "Below", expired, nil)
	for _, each := range []struct {
		stored       Bundle
		reason, text string
	}{
		{Bundle{}, ReasonInvalidCA, "no readable certificate"},
		{Bundle{Chain: good.Key, Key: good.Certificate}, ReasonInvalidCA, "no readable certificate"},
		{Bundle{Chain: good.Certificate}, ReasonInvalidCA, `no key that matches CA "CN=Corp"`},
		{Bundle{Chain: good.Certificate, Key: expired.Key}, ReasonInvalidCA, `no key that matches CA "CN=Corp"`},
		{bundleOf(with(func(c *x509.Certificate) { c.IsCA = false })), ReasonInvalidCA, `"CN=Corp", which is not a CA`},
		{bundleOf(with(func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageDigitalSignature })), ReasonInvalidCA, "keyCertSign"},
		{bundleOf(expired), ReasonCAExpired, "expired at " + timestamp(now.Add(-time.Hour))},
		{bundleOf(underExpired, expired), ReasonCAExpired, `"CN=Corp", which expired`},
		{Bundle{underExpired.Certificate, underExpired.Key, expired.Certificate}, ReasonInvalidCA, "has expired"},
		{bundleOf(with(func(c *x509.Certificate) { c.NotBefore = now.Add(day) })), ReasonInvalidCA, "check the clock"},
		{Bundle{good.Certificate, good.Key, underExpired.Certificate}, ReasonInvalidCA, "whose chain does not lead to a root"},
		{Bundle{good.Certificate, good.Key, []byte("junk")}, ReasonInvalidCA, "whose chain does not lead to a root"},
	} {
		_, problem := ReadCA(each.stored, "Secret a/b", "ask", now)
		if problem == nil || problem.Reason != each.reason || !strings.HasPrefix(problem.Message(), "Secret a/b ") ||
			!strings.Contains(problem.Message(), each.text) {
			t.Errorf("got %+v, want %s with %q", problem, each.reason, each.text)
		} else if _, later := ReadCA(each.stored, "Secret a/b", "ask", now.Add(time.Minute)); *later != *problem {
			t.Errorf("the message would be written over and over: %s", later.Message())
		}
	}
}

func FuzzReadCA(f *testing.F) {
	now := time.Now()
	own := newOwn(f, now)
	f.Add(own.Chain, []byte(own.Key), own.Chain)
	f.Add(slices.Concat(own.Chain, []byte(own.Key)), []byte(own.Key), []byte(nil))
	f.Fuzz(func(t *testing.T, chain, key, root []byte) {
		ca, problem := ReadCA(Bundle{chain, key, root}, "here", "ask", now)
		if problem != nil {
			return
		}
		if got := ca.Decide(Bundle{}, []string{"a.test"}, now).Replacement; got != nil {
			err := certtest.Verify(got.Chain, got.Root, "a.test", now)
			if err != nil || bytes.Contains(slices.Concat(got.Chain, got.Root), []byte("PRIVATE")) {
				t.Errorf("it does not verify (%v), or shows a key", err)
			}
		}
	})
}
