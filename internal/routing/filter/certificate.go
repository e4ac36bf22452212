package filter

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// This file is the filter for client certificates on an Ingress route. The TLS handshake only asks for a certificate.
// The filter verifies it (verifier.go) for each request, so that a refused client gets an HTTP error.

// maxVerifications limits the results that one connection caches. A long-lived connection may see many changes of CA.
const maxVerifications = 8

// compileClientCertificate returns a step that verifies the client's certificate, and describes it to the backend in
// the ssl-client-* headers.
func compileClientCertificate(spec *routing.ClientCertificate) (requestStep, error) {
	verifier, err := newCertificateVerifier(spec)
	if err != nil {
		return nil, err
	}
	var subjectPattern *regexp.Regexp
	if spec.Subject != "" {
		subjectPattern, err = routing.CompilePattern(spec.Subject)
		if err != nil {
			return nil, fmt.Errorf("its pattern for the subject of client certificates is unusable: %w", err)
		}
	}
	noCertificate := &verification{result: "NONE"}
	allowsNoCertificate := spec.Optional || spec.Unverified
	return func(rc *RequestContext) Answer {
		if rc.Connection != nil && !rc.Connection.CertificateRequested {
			// The handshake was for another host. A 421 makes the client open a new connection for this one.
			return Answer{Status: http.StatusMisdirectedRequest}
		}
		outcome := noCertificate
		admitted := allowsNoCertificate
		if rc.Connection != nil && len(rc.Connection.Peer) > 0 {
			outcome = rc.Connection.verifyPeer(verifier)
			admitted = outcome.verified || outcome.unknownIssuer && spec.Unverified
		}
		switch {
		case !admitted && len(spec.ErrorPage) > 0:
			return redirectTo(http.StatusFound, rc.ExpandURL(spec.ErrorPage))
		case !admitted:
			return Answer{Status: http.StatusBadRequest}
		case subjectPattern != nil && !subjectPattern.MatchString(outcome.subject):
			return Answer{Status: http.StatusForbidden}
		}
		header := &rc.Request.Header
		*header = slices.DeleteFunc(*header, IsClientCertificateHeader)
		header.Add("ssl-client-verify", outcome.result)
		if outcome != noCertificate {
			header.Add("ssl-client-subject-dn", outcome.subject)
			header.Add("ssl-client-issuer-dn", outcome.issuer)
			if spec.Pass {
				header.Add("ssl-client-cert", outcome.escapedPEM)
			}
		}
		return Answer{}
	}, nil
}

// IsClientCertificateHeader reports whether a field is one of the ssl-client-* headers, in which the proxy describes a
// client's certificate. An underscore counts as a dash, because some backends do not tell them apart.
func IsClientCertificateHeader(field message.Field) bool {
	const prefix = "ssl-client-"
	return len(field.Name) >= len(prefix) && strings.EqualFold(withDashes(field.Name[:len(prefix)]), prefix)
}

// verifyPeer verifies the client's certificate, and caches the result for later requests on the connection.
func (c *Connection) verifyPeer(verifier *certificateVerifier) *verification {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verifications[verifier.id] == nil {
		if c.verifications == nil || len(c.verifications) == maxVerifications {
			c.verifications = map[digest]*verification{}
		}
		c.verifications[verifier.id] = verifier.verify(c.Peer)
	}
	return c.verifications[verifier.id]
}
