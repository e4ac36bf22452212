package annotations

import (
	"crypto/x509"
	"encoding/pem"
	"slices"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// readHost reads the annotations that apply to a whole host.
// A fault in server-snippet or in the client certificate's rule closes the host, and not only this Ingress's routes.
func (r *reader) readHost() {
	host := &r.settings.Host
	earlierProblems := len(r.settings.Problems)
	host.Headers = r.readSnippet("server-snippet")
	r.readClientCertificate()
	if slices.ContainsFunc(r.settings.Problems[earlierProblems:], func(p *fault.Fault) bool { return p.Closes }) {
		host.Closed = true
	}
	if suites := readValue(r, "ssl-ciphers", parseCiphers); suites != nil {
		host.Ciphers = &routing.Ciphers{Suites: suites}
	}
}

// readClientCertificate reads the auth-tls annotations, which make clients show a certificate.
func (r *reader) readClientCertificate() {
	mode := r.readChoice("auth-tls-verify-client", "on", "off", "optional", "optional_no_ca")
	secretText, hasSecret := r.readText("auth-tls-secret")
	if !hasSecret {
		if mode != "off" && r.has("auth-tls-verify-client") {
			r.reportInvalid("auth-tls-verify-client", fault.Errorf("annotation auth-tls-secret is missing").
				WithRemedy("set auth-tls-secret to the name of a Secret with the CA's certificate"))
		}
		return
	}
	rule := &routing.ClientCertificate{
		Optional:   mode != "on",
		Unverified: mode == "optional_no_ca",
		Depth:      int(r.readNumber("auth-tls-verify-depth", 1, 0, 100)),
		Subject:    readValue(r, "auth-tls-match-cn", parseRegex),
		ErrorPage:  r.readLocation("auth-tls-error-page"),
		Pass:       r.readBool("auth-tls-pass-certificate-to-upstream", false),
	}
	if mode == "off" {
		// The author expects clients to be checked by name, but no certificate would be asked for.
		if rule.Subject != "" {
			r.reportInvalid("auth-tls-match-cn", fault.Errorf("auth-tls-verify-client is off").
				WithRemedy("set auth-tls-verify-client to on, or remove auth-tls-match-cn"))
		}
		return
	}
	data, _, err := r.findSecret(secretText)
	if err == nil {
		name, _ := r.parseObjectName(secretText) // findSecret has checked the name.
		rule.CA, err = r.Objects.CACertificates(name)
	}
	if err == nil && len(data["ca.crl"]) > 0 {
		rule.CRL, err = parseRevocationLists(data["ca.crl"])
	}
	if err != nil {
		r.reportInvalid("auth-tls-secret", err)
	}
	r.settings.Host.ClientCertificate = rule
}

// parseRevocationLists checks that every PEM block is a revocation list. It returns the blocks without any text around them.
func parseRevocationLists(text []byte) (lists []byte, err error) {
	for block, rest := pem.Decode(text); block != nil && err == nil; block, rest = pem.Decode(rest) {
		_, err = x509.ParseRevocationList(block.Bytes)
		lists = append(lists, pem.EncodeToMemory(block)...)
	}
	if err != nil || lists == nil {
		return nil, fault.Errorf("that Secret's ca.crl is unreadable").WithRemedy("put only revocation lists there, as PEM")
	}
	return lists, nil
}
