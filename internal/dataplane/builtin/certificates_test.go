package builtin

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

// labelledCert returns a table's certificate for the hosts. Its only DNS name is the label, so a test can tell which was served.
func labelledCert(t *testing.T, label string, hosts ...string) routing.Certificate {
	chain, key := certtest.New(t, label)
	return routing.Certificate{Hosts: hosts, Chain: chain, Key: key}
}

func (r *rig) servedCert(serverName string) *x509.Certificate {
	conn := must(tls.Dial("tcp", r.addresses[443], &tls.Config{ServerName: serverName, InsecureSkipVerify: true}))
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

func TestServerNames(t *testing.T) {
	table := tableTo()
	table.DefaultCertificateNames = []string{"default", "192.0.2.1"}
	table.Certificates = map[string]routing.Certificate{
		"exact":                    labelledCert(t, "exact", "a.test"),
		"wild":                     labelledCert(t, "wild", "*.test"),
		routing.DefaultCertificate: {Hosts: []string{"pinned.test"}},
	}
	r := newRig(t, table)
	for name, want := range map[string]string{
		"a.test": "exact", "A.Test": "exact", "b.test": "wild", "c.b.test": "default", "pinned.test": "default", "": "default",
	} {
		if got := r.servedCert(name).DNSNames[0]; got != want {
			t.Errorf("%q got certificate %s, want %s", name, got, want)
		}
	}
	first := r.servedCert("")
	if err := first.VerifyHostname("192.0.2.1"); err != nil {
		t.Error(err)
	}
	r.apply(table)
	if !r.servedCert("").Equal(first) {
		t.Error("the default certificate changed though its names did not")
	}
	r.apply(tableTo())
	if len(r.servedCert("").DNSNames) > 0 {
		t.Error("the default certificate kept its old names")
	}
}

func TestLastGoodPair(t *testing.T) {
	r := newRig(t, tableTo())
	broken := routing.Certificate{Hosts: []string{"a.test"}}
	mismatched := labelledCert(t, "mismatched", "a.test")
	mismatched.Key = labelledCert(t, "other").Key
	for i, step := range []struct {
		certificate *routing.Certificate
		want        string
	}{
		{&broken, ""}, {new(labelledCert(t, "one", "a.test")), "one"}, {&broken, "one"}, {&broken, "one"}, {&mismatched, "one"},
		{new(labelledCert(t, "two", "a.test")), "two"}, {nil, ""}, {&broken, ""},
	} {
		table := tableTo()
		if step.certificate != nil {
			table.Certificates = map[string]routing.Certificate{"a/tls": *step.certificate}
		}
		r.apply(table)
		if got := strings.Join(r.servedCert("a.test").DNSNames, ""); got != step.want {
			t.Errorf("step %d served %q, want %q", i, got, step.want)
		}
	}
}

func TestTLSVersions(t *testing.T) {
	r := newRig(t, tableTo())
	for version, want := range map[uint16]bool{tls.VersionTLS11: false, tls.VersionTLS12: true, tls.VersionTLS13: true} {
		conn, err := tls.Dial("tcp", r.addresses[443], &tls.Config{MinVersion: version, MaxVersion: version, InsecureSkipVerify: true})
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != want {
			t.Errorf("%s: %v", tls.VersionName(version), err)
		}
	}
}

func TestTheFirstGoodDefaultIsServed(t *testing.T) {
	r := newRig(t, tableTo())
	issued, own := labelledCert(t, "issued"), labelledCert(t, "own")
	for i, step := range []struct {
		own  *routing.Certificate
		want string
	}{{nil, "issued"}, {&routing.Certificate{}, "issued"}, {&own, "own"}, {&routing.Certificate{}, "own"}, {nil, "issued"}} {
		table := tableTo()
		table.Certificates = map[string]routing.Certificate{
			"a/ingress":                labelledCert(t, "ingress", "a.test"),
			"a/broken":                 {Hosts: []string{"b.test"}},
			routing.DefaultCertificate: {Hosts: []string{"c.test"}},
		}
		if step.own != nil {
			table.Certificates["a/own"], table.DefaultCertificates = *step.own, []string{"a/own"}
		}
		r.apply(table.WithIssued(issued.Chain, issued.Key))
		for name, want := range map[string]string{"": step.want, "a.test": "ingress", "b.test": step.want, "c.test": step.want} {
			if got := strings.Join(r.servedCert(name).DNSNames, ""); got != want {
				t.Errorf("step %d served %q for %q, want %q", i, got, name, want)
			}
		}
	}
}
