// Package adminauth decides who may read a proxy's admin port and an operator's metrics port. The operator builds a
// Policy and sends it to the proxies over the feed. Both programs wrap their HTTP handlers in Require.
package adminauth

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const (
	// SecretName and SecretKey say where the metrics token is published, in Berth's namespace.
	SecretName = "berth-metrics"
	SecretKey  = "token"
	// Header carries the token through the API server's pod proxy, which removes the Authorization header.
	Header = "X-Berth-Token"
	// AnnotationOpenTo, on Berth's namespace, lists the address ranges of clients that need no token.
	AnnotationOpenTo = "berth.dev/metrics-open-to"
)

// Policy says which requests are admitted. The zero value admits none. A policy has only digests of tokens, so neither
// the feed nor a proxy's memory reveals a token.
type Policy struct {
	// TokenDigests has the Digest of each valid token. There are two during a rotation.
	TokenDigests []string `json:"tokenDigests,omitempty"`
	// OpenTo has the ranges of the clients that need no token.
	OpenTo []netip.Prefix `json:"openTo,omitempty"`
}

// Digest returns the SHA-256 of a token, in hexadecimal.
func Digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Equal reports whether two policies are the same.
func (p Policy) Equal(other Policy) bool {
	return slices.Equal(p.TokenDigests, other.TokenDigests) && slices.Equal(p.OpenTo, other.OpenTo)
}

// ParseOpenTo parses the value of AnnotationOpenTo, a list of CIDRs with commas between them. If any item is invalid it
// returns no ranges, so a mistake opens the port to nobody.
func ParseOpenTo(value string) ([]netip.Prefix, error) {
	if strings.TrimSpace(value) == "" {
		return nil, nil
	}
	var ranges []netip.Prefix
	for text := range strings.SplitSeq(value, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("the annotation %s has %q, which is not an address range; "+
				"write ranges such as 192.0.2.7/32,2001:db8::/64", AnnotationOpenTo, strings.TrimSpace(text))
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

// admits reports whether the request has a valid token, or comes from a range that needs none.
func (p Policy) admits(r *http.Request) bool {
	token := r.Header.Get(Header)
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token == "" && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(bearer)
	}
	// Digests are compared, so the time that a comparison takes reveals nothing about a token.
	if token != "" && slices.Contains(p.TokenDigests, Digest(token)) {
		return true
	}
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(p.OpenTo, func(open netip.Prefix) bool { return open.Contains(client.Addr().Unmap()) })
}

// Require returns a handler that passes a request on to the given handler if the current policy admits the request. It
// answers all other requests with 401.
func Require(current func() Policy, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		policy := current()
		if policy.admits(r) {
			next.ServeHTTP(w, r)
			return
		}
		message := "send the token from the Secret " + SecretName + " in Berth's namespace, as \"Authorization: Bearer TOKEN\""
		if len(policy.TokenDigests) == 0 {
			message = "this pod has not yet learned which token is valid; try again when the operator is running"
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="berth"`)
		http.Error(w, message, http.StatusUnauthorized)
	})
}
