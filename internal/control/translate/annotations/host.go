package annotations

import (
	"crypto/x509"
	"encoding/pem"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// readHost reads what holds for the whole host, and notes whether that closes it.
func (r *reader) readHost() {
	host, before := &r.s.Host, len(r.s.Problems)
	host.Headers = r.snippet("server-snippet")
	r.readClientCertificate()
	host.Closed = host.Closed || slices.ContainsFunc(r.s.Problems[before:], func(p *fault.Fault) bool { return p.Closes })
	if suites := parsed(r, "ssl-ciphers", parseCiphers); suites != nil {
		host.Ciphers = &routing.Ciphers{Suites: suites}
	}
}

func (r *reader) readClientCertificate() {
	mode := r.choice("auth-tls-verify-client", "on", "off", "optional", "optional_no_ca")
	text, set := r.get("auth-tls-secret")
	if !set {
		if mode != "off" && r.has("auth-tls-verify-client") {
			r.bad("auth-tls-verify-client", fault.Errorf("it needs auth-tls-secret").WithRemedy("name a Secret with the CA's certificate there"))
		}
		return
	}
	c := &routing.ClientCertificate{
		Optional: mode != "on", Unverified: mode == "optional_no_ca", Depth: int(r.number("auth-tls-verify-depth", 1, 0, 100)),
		Subject: parsed(r, "auth-tls-match-cn", expression), ErrorPage: r.location("auth-tls-error-page"),
		Pass: r.flag("auth-tls-pass-certificate-to-upstream", false),
	}
	if mode == "off" {
		if c.Subject != "" {
			r.bad("auth-tls-match-cn", fault.Errorf("auth-tls-verify-client is off").WithRemedy("remove one of the two"))
		}
		return
	}
	data, _, err := r.secret(text)
	if err == nil {
		name, _ := r.local(text)
		c.CA, err = r.Objects.Authorities(name)
	}
	if err == nil && len(data["ca.crl"]) > 0 {
		c.CRL, err = parseRevocations(data["ca.crl"])
	}
	if err != nil {
		r.bad("auth-tls-secret", err)
	}
	r.s.Host.ClientCertificate = c
}

func parseRevocations(text []byte) (lists []byte, err error) {
	for block, rest := pem.Decode(text); block != nil && err == nil; block, rest = pem.Decode(rest) {
		_, err = x509.ParseRevocationList(block.Bytes)
		lists = append(lists, pem.EncodeToMemory(block)...)
	}
	if err != nil || lists == nil {
		return nil, fault.Errorf("that Secret's ca.crl is unreadable").WithRemedy("put only revocation lists there, as PEM")
	}
	return lists, nil
}
