package keyring

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/certtest"
)

func pairFor(t *testing.T, name string) routing.Certificate {
	chain, key := certtest.New(t, name)
	return routing.Certificate{Hosts: []string{"shop.test"}, Chain: chain, Key: key}
}

func TestKeyringGivesEveryCertificateAGoodPair(t *testing.T) {
	first, second, own := pairFor(t, "first"), pairFor(t, "second"), pairFor(t, "own")
	broken := routing.Certificate{Hosts: first.Hosts}
	mismatched := routing.Certificate{Hosts: first.Hosts, Chain: second.Chain, Key: first.Key}
	type pairs = map[string]routing.Certificate
	var keys Keyring
	var log strings.Builder
	for _, step := range []struct {
		name           string
		pairs          pairs
		shop, fallback string
	}{
		{"never good", pairs{"shop": broken}, "signed", "signed"},
		{"good", pairs{"shop": first}, "first", "signed"},
		{"broken", pairs{"shop": broken, "own": own}, "first", "own"},
		{"mismatched", pairs{"shop": mismatched, "own": broken}, "first", "own"},
		{"still mismatched", pairs{"shop": mismatched}, "first", "signed"},
		{"renewed", pairs{"shop": second}, "second", "signed"},
		{"removed", nil, "", "signed"},
		{"back, and broken", pairs{"shop": broken, "own": own}, "own", "own"},
	} {
		table := &routing.Table{Certificates: step.pairs}
		table.DefaultCertificates, table.DefaultCertificateNames = []string{"absent", "own"}, []string{"signed"}
		got, err := keys.Complete(table, slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil || !slices.Equal(got.DefaultCertificates, []string{routing.DefaultCertificate}) {
			t.Fatalf("%s: got %v, %v", step.name, got, err)
		}
		names := map[string]string{}
		for name, pair := range got.Certificates {
			parsed, err := tls.X509KeyPair(pair.Chain, pair.Key)
			if err != nil {
				t.Fatalf("%s: %s: %v", step.name, name, err)
			}
			names[name] = parsed.Leaf.DNSNames[0]
		}
		if names["shop"] != step.shop || names[routing.DefaultCertificate] != step.fallback {
			t.Errorf("%s: got %v, want %q and the default %q", step.name, names, step.shop, step.fallback)
		}
	}
	if strings.Count(log.String(), "certificate=shop") != 1 {
		t.Errorf("want one warning of the mismatched pair, got:\n%s", &log)
	}
}

func TestKeyringSignsAgainOnlyForNewNames(t *testing.T) {
	var keys Keyring
	signed := func(name string) []byte {
		got, err := keys.Complete(&routing.Table{Frontend: routing.Frontend{DefaultCertificateNames: []string{name}}}, slog.Default())
		must(t, err)
		return got.Certificates[routing.DefaultCertificate].Chain
	}
	if first := signed("a.test"); !bytes.Equal(first, signed("a.test")) || bytes.Equal(first, signed("b.test")) {
		t.Error("the default certificate does not follow its names")
	}
}

func TestKeyringDropsTextAroundThePEM(t *testing.T) {
	pair := pairFor(t, "shop.test")
	pair.Chain, pair.Key = slices.Concat([]byte("{{ text }}\n"), pair.Chain), slices.Concat(pair.Key, []byte("{{ text }}\n"))
	got, err := new(Keyring).Complete(&routing.Table{Certificates: map[string]routing.Certificate{"shop": pair}}, slog.Default())
	must(t, err)
	if kept := got.Certificates["shop"]; !bytes.Equal(kept.Chain, pair.Chain[len("{{ text }}\n"):]) || bytes.Contains(kept.Key, []byte("{{")) {
		t.Errorf("got the chain %s, or text in the key", kept.Chain)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
