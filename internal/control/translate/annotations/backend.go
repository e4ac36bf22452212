package annotations

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/routing"
)

// This file reads how a proxy connects to an Ingress's backends: the balancing, the protocol and the proxy-ssl
// annotations. A Service can have TLS settings of its own, and BackendSettings.Apply combines the two.

// BackendSettings are an Ingress's settings for connecting to its backends. The zero value changes nothing.
type BackendSettings struct {
	// UseClusterIP is true if requests go to the Service's cluster IP in place of its endpoints.
	UseClusterIP bool
	Balance      routing.Balance
	// NeedsTLS is true if the Ingress asks to verify the backend, or to show it a client certificate.
	// Such an Ingress must not reach a backend without TLS.
	NeedsTLS bool
	// HasTLSAnnotation is true if the Ingress itself has a proxy-ssl annotation. A claim's default does not count.
	HasTLSAnnotation bool

	// protocol is the value of backend-protocol in capitals, or empty.
	protocol string
	// tls is nil unless a proxy-ssl annotation or default is set.
	tls *routing.BackendTLS
	// verifyOff and sniOff are true if proxy-ssl-verify and proxy-ssl-server-name are explicitly switched off.
	verifyOff, sniOff bool
}

// Apply returns a Service's backend with the protocol and the TLS settings that the annotations ask for.
// serverName is the TLS server name to use if neither the annotations nor the Service give one.
// If verifyByDefault is true, the backend must show a certificate from a public CA, unless the annotations say otherwise.
func (s BackendSettings) Apply(backend routing.Backend, serverName string, verifyByDefault bool) routing.Backend {
	if s.protocol != "" {
		backend.HTTP2 = strings.HasPrefix(s.protocol, "GRPC")
	}
	asksForTLS := strings.HasSuffix(s.protocol, "S") // HTTPS or GRPCS
	serviceUsesTLS := backend.TLS != nil
	switch {
	case serviceUsesTLS && backend.TLS.CA != nil:
		// The Service names its own CA, and that wins. The Ingress can only add a client certificate.
		if s.tls != nil {
			merged := *backend.TLS
			merged.Chain, merged.Key = s.tls.Chain, s.tls.Key
			backend.TLS = &merged
		}
	case s.protocol != "" && !asksForTLS:
		// backend-protocol names a protocol without TLS, which overrides the Service's appProtocol.
		backend.TLS = nil
	case asksForTLS || serviceUsesTLS && s.tls != nil:
		// backend-protocol asks for TLS, or the proxy-ssl annotations refine the TLS that the Service asks for. If
		// neither the Service nor a proxy-ssl annotation says otherwise, no SNI is sent, as in ingress-nginx.
		merged := *cmp.Or(s.tls, &routing.BackendTLS{NoSNI: !serviceUsesTLS})
		if serviceUsesTLS {
			serverName = backend.TLS.ServerName
		}
		merged.ServerName = cmp.Or(merged.ServerName, serverName)
		// Apply the default only if the annotations neither ask for verification nor switch it off.
		if verifyByDefault && merged.CA == nil && !merged.PublicRoots && !s.verifyOff {
			merged.PublicRoots = true
			// SNI is on by default here, because most public servers need it to pick the right certificate.
			merged.NoSNI = s.sniOff
		}
		backend.TLS = &merged
	}
	return backend
}

// readBackend reads how to balance across the backend's endpoints, and which protocol to speak to them.
func (r *reader) readBackend() {
	s := &r.settings.Backend
	s.UseClusterIP = r.readBool("service-upstream", false)
	if r.readChoice("load-balance", "round_robin", "ewma") == "ewma" {
		s.Balance = routing.LeastRequests
	}
	s.protocol = r.readChoice("backend-protocol", "", "HTTP", "HTTPS", "GRPC", "GRPCS", "AUTO_HTTP", "FCGI")
	if s.protocol == "FCGI" {
		r.reportUnsupported("backend-protocol", closeRoutes, fault.Errorf("the proxy does not speak FastCGI").
			WithRemedy("put a web server in the pod"))
	}
	if r.settings.Passthrough {
		s.protocol = "" // The proxy only copies the client's bytes.
		return
	}

	hasTLSValue := false
	for name, v := range r.values {
		if strings.HasPrefix(name, "proxy-ssl-") {
			hasTLSValue = true
			s.HasTLSAnnotation = s.HasTLSAnnotation || v.isOnIngress()
		}
	}
	if !hasTLSValue {
		return
	}
	s.tls = r.readBackendTLS()
	s.verifyOff = r.isSwitchedOff("proxy-ssl-verify")
	s.sniOff = r.isSwitchedOff("proxy-ssl-server-name")
	asksForPublicCA := s.tls.PublicRoots && r.values["proxy-ssl-verify"].isOnIngress()
	s.NeedsTLS = s.tls.CA != nil || s.tls.Chain != nil || asksForPublicCA
}

// isSwitchedOff reports whether an annotation is explicitly false. A missing or invalid value is not.
func (r *reader) isSwitchedOff(name string) bool {
	return slices.Contains([]string{"false", "f", "0", "off"}, strings.ToLower(r.values[name].text))
}

// readBackendTLS reads the proxy-ssl annotations.
func (r *reader) readBackendTLS() *routing.BackendTLS {
	config := &routing.BackendTLS{
		NoSNI:      !r.readBool("proxy-ssl-server-name", false),
		Suites:     readValue(r, "proxy-ssl-ciphers", parseCiphers),
		ServerName: readValue(r, "proxy-ssl-name", parseServerName),
	}
	if versions := readValue(r, "proxy-ssl-protocols", parseTLSVersions); versions != nil {
		config.MinVersion, config.MaxVersion = slices.Min(versions), slices.Max(versions)
	}
	verify := r.readBool("proxy-ssl-verify", false)
	depth := r.readNumber("proxy-ssl-verify-depth", 1, 0, 100)
	if verify {
		config.Depth = max(1, int(depth)) // A Depth of 0 would mean no limit.
		config.PublicRoots = !r.has("proxy-ssl-secret")
	}
	if secretText, set := r.readText("proxy-ssl-secret"); set {
		if err := r.loadBackendSecret(config, secretText, verify); err != nil {
			r.reportInvalid("proxy-ssl-secret", err)
		}
	}
	return config
}

// loadBackendSecret puts the Secret's client certificate into the config, if the Secret has one.
// If the backend is to be verified, it adds the Secret's CA too.
func (r *reader) loadBackendSecret(config *routing.BackendTLS, secretText string, verify bool) error {
	data, hidden, err := r.findSecret(secretText)
	if err != nil {
		return err
	}
	if !hidden && len(data["ca.crt"])+len(data["tls.key"]) == 0 {
		return fault.Errorf("that Secret has neither ca.crt nor tls.key").
			WithRemedy("add a CA certificate as ca.crt, or a client certificate as tls.crt and tls.key")
	}
	name, _ := r.parseObjectName(secretText) // findSecret has checked the name.
	if verify {
		config.CA, err = r.Objects.CACertificates(name)
	}
	if err == nil && len(data["tls.key"]) > 0 {
		config.Chain, config.Key, err = r.Objects.KeyPair(name)
	}
	return err
}

func parseServerName(text string) (string, error) {
	name := strings.ToLower(text)
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fault.Remedyf("write a DNS name such as api.example.com, with no variable")
	}
	return name, nil
}

// parseTLSVersions parses nginx's list of protocols. It skips the versions below 1.2, which the proxy never speaks.
func parseTLSVersions(text string) (versions []uint16, err error) {
	for _, word := range splitList(text) {
		switch word {
		case "TLSv1.2":
			versions = append(versions, tls.VersionTLS12)
		case "TLSv1.3":
			versions = append(versions, tls.VersionTLS13)
		case "SSLv2", "SSLv3", "TLSv1", "TLSv1.1":
		default:
			return nil, fault.Remedyf("write TLSv1.2, TLSv1.3 or both")
		}
	}
	if versions == nil {
		return nil, fault.Errorf("the proxy speaks no TLS version below 1.2").WithRemedy("write TLSv1.2, TLSv1.3 or both")
	}
	return versions, nil
}

// parseCiphers parses an OpenSSL cipher list into suite IDs. It keeps only the ECDHE suites that Go considers secure.
// A word that starts with ! or - excludes its suites, wherever it is in the list.
func parseCiphers(text string) ([]uint16, error) {
	var suites, excluded []uint16
	for _, word := range splitList(strings.ReplaceAll(text, ":", " ")) {
		selector := strings.TrimLeft(word, "!-")
		excludes := selector != word
		for _, suite := range tls.CipherSuites() {
			if !strings.HasPrefix(suite.Name, "TLS_ECDHE") || !selectsSuite(selector, suite.Name) {
				continue
			}
			if excludes {
				excluded = append(excluded, suite.ID)
			} else if !slices.Contains(suites, suite.ID) {
				suites = append(suites, suite.ID)
			}
		}
	}
	suites = slices.DeleteFunc(suites, func(id uint16) bool { return slices.Contains(excluded, id) })
	if len(suites) == 0 {
		return nil, fault.Errorf("it allows no cipher suite that the proxy supports").
			WithRemedy("name one such as ECDHE-RSA-AES128-GCM-SHA256")
	}
	return suites, nil
}

// selectsSuite reports whether a word of an OpenSSL cipher list covers an ECDHE suite, which is given by its IANA name.
// The word is a suite's OpenSSL name, or keywords that are joined by +, such as ECDHE+AESGCM. Every keyword must match.
func selectsSuite(selector, ianaName string) bool {
	toOpenSSL := strings.NewReplacer("TLS_", "", "WITH_", "", "AES_", "AES", "CBC_", "", "POLY1305_SHA256", "POLY1305", "_", "-")
	name := toOpenSSL.Replace(ianaName)
	for keyword := range strings.SplitSeq(selector, "+") {
		switch keyword {
		case name, "ALL", "HIGH", "DEFAULT", "EECDH", "ECDH", "kEECDH":
			continue
		case "AESGCM":
			keyword = "GCM"
		case "SHA1":
			keyword = "SHA"
		case "aRSA", "aECDSA":
			keyword = keyword[1:]
		case "RSA": // OpenSSL means the RSA key exchange, which no ECDHE suite uses.
			return false
		}
		matchesAnyAES := keyword == "AES" && strings.Contains(name, "AES") // The name has AES128 or AES256.
		if !matchesAnyAES && !slices.Contains(strings.Split(name, "-"), keyword) {
			return false
		}
	}
	return true
}
