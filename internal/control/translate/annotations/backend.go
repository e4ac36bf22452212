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

// Upstream is how the annotations want a backend spoken to.
type Upstream struct {
	// ClusterIP sends to the Service's address, in place of its endpoints.
	ClusterIP bool
	Balance   routing.Balance
	protocol  string
	// tls is nil unless an annotation refines it.
	tls *routing.BackendTLS
	// NeedsTLS says that the Ingress itself wants the backend verified, or shown a certificate.
	NeedsTLS bool
	// TunesTLS says that the Ingress itself has a setting that only TLS uses.
	TunesTLS bool
	// unverified and hidesName say that proxy-ssl-verify and proxy-ssl-server-name are written, and are off.
	unverified, hidesName bool
}

// Apply changes a Service's backend. serverName is the name for TLS if nothing gives one.
// With verify, the Service must show a certificate from a public CA, unless the annotations say otherwise.
func (u Upstream) Apply(backend routing.Backend, serverName string, verify bool) routing.Backend {
	if u.protocol != "" {
		backend.HTTP2 = strings.HasPrefix(u.protocol, "GRPC")
	}
	switch secure := strings.HasSuffix(u.protocol, "S"); {
	case backend.TLS != nil && backend.TLS.CA != nil: // The Service's own annotation wins.
		if u.tls != nil {
			own := *backend.TLS
			own.Chain, own.Key = u.tls.Chain, u.tls.Key
			backend.TLS = &own
		}
	case u.protocol != "" && !secure:
		backend.TLS = nil
	case secure || backend.TLS != nil && u.tls != nil:
		own := *cmp.Or(u.tls, &routing.BackendTLS{NoSNI: backend.TLS == nil})
		if backend.TLS != nil {
			serverName = backend.TLS.ServerName
		}
		own.ServerName = cmp.Or(own.ServerName, serverName)
		if verify && own.CA == nil && !own.PublicRoots && !u.unverified {
			// Most hosts show the right certificate only to a client that names them.
			own.PublicRoots, own.NoSNI = true, u.hidesName
		}
		backend.TLS = &own
	}
	return backend
}

func (r *reader) readUpstream() {
	u := &r.s.Upstream
	u.ClusterIP = r.flag("service-upstream", false)
	if r.choice("load-balance", "round_robin", "ewma") == "ewma" {
		u.Balance = routing.LeastRequests
	}
	if u.protocol = r.choice("backend-protocol", "", "HTTP", "HTTPS", "GRPC", "GRPCS", "AUTO_HTTP", "FCGI"); u.protocol == "FCGI" {
		r.refuse("backend-protocol", true, fault.Errorf("the proxy does not speak FastCGI").WithRemedy("put a web server in the pod"))
	}
	if r.s.Passthrough {
		u.protocol = ""
		return
	}
	for name, value := range r.values {
		u.TunesTLS = u.TunesTLS || value.key != "" && strings.HasPrefix(name, "proxy-ssl-")
	}
	for name := range r.values {
		if strings.HasPrefix(name, "proxy-ssl-") {
			u.tls = r.readBackendTLS()
			u.unverified, u.hidesName = r.isOff("proxy-ssl-verify"), r.isOff("proxy-ssl-server-name")
			u.NeedsTLS = u.tls.CA != nil || u.tls.Chain != nil || u.tls.PublicRoots && r.values["proxy-ssl-verify"].key != ""
			break
		}
	}
}

// isOff tells a flag that is switched off from one that is missing or unreadable.
func (r *reader) isOff(name string) bool {
	return slices.Contains([]string{"false", "f", "0", "off"}, strings.ToLower(r.values[name].text))
}

func (r *reader) readBackendTLS() *routing.BackendTLS {
	t := &routing.BackendTLS{NoSNI: !r.flag("proxy-ssl-server-name", false), Suites: parsed(r, "proxy-ssl-ciphers", parseCiphers)}
	t.ServerName = parsed(r, "proxy-ssl-name", func(text string) (string, error) {
		if text = strings.ToLower(text); len(validation.IsDNS1123Subdomain(text)) > 0 {
			return "", fault.Remedyf("write a DNS name such as api.example.com, with no variable")
		}
		return text, nil
	})
	if versions := parsed(r, "proxy-ssl-protocols", parseVersions); versions != nil {
		t.MinVersion, t.MaxVersion = slices.Min(versions), slices.Max(versions)
	}
	verify, depth := r.flag("proxy-ssl-verify", false), r.number("proxy-ssl-verify-depth", 1, 0, 100)
	if verify {
		t.Depth, t.PublicRoots = max(1, int(depth)), !r.has("proxy-ssl-secret")
	}
	if text, set := r.get("proxy-ssl-secret"); set {
		data, unread, err := r.secret(text)
		name, _ := r.local(text)
		if err == nil && !unread && len(data["ca.crt"])+len(data["tls.key"]) == 0 {
			err = fault.Errorf("that Secret has neither ca.crt nor tls.key").WithRemedy("put a CA there, or a client's tls.crt and tls.key")
		}
		if err == nil && verify {
			t.CA, err = r.Objects.Authorities(name)
		}
		if err == nil && len(data["tls.key"]) > 0 {
			t.Chain, t.Key, err = r.Objects.Pair(name)
		}
		if err != nil {
			r.bad("proxy-ssl-secret", err)
		}
	}
	return t
}

func parseVersions(text string) (versions []uint16, err error) {
	for _, word := range list(text) {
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
		return nil, fault.Errorf("no version below 1.2 is spoken").WithRemedy("write TLSv1.2, TLSv1.3 or both")
	}
	return versions, nil
}

// parseCiphers reads OpenSSL's list, of which only the suites that Go holds safe count.
func parseCiphers(text string) ([]uint16, error) {
	var suites, banned []uint16
	for _, word := range list(strings.ReplaceAll(text, ":", " ")) {
		name := strings.TrimLeft(word, "!-")
		for _, suite := range tls.CipherSuites() {
			switch {
			case !strings.HasPrefix(suite.Name, "TLS_ECDHE") || !namesSuite(name, suite.Name):
			case name != word:
				banned = append(banned, suite.ID)
			case !slices.Contains(suites, suite.ID):
				suites = append(suites, suite.ID)
			}
		}
	}
	if suites = slices.DeleteFunc(suites, func(id uint16) bool { return slices.Contains(banned, id) }); len(suites) == 0 {
		return nil, fault.Errorf("it leaves no suite that the proxy has").WithRemedy("name one such as ECDHE-RSA-AES128-GCM-SHA256")
	}
	return suites, nil
}

func namesSuite(word, iana string) bool {
	name := strings.NewReplacer("TLS_", "", "WITH_", "", "AES_", "AES", "CBC_", "", "POLY1305_SHA256", "POLY1305", "_", "-").Replace(iana)
	for part := range strings.SplitSeq(word, "+") {
		switch part {
		case name, "ALL", "HIGH", "DEFAULT", "EECDH", "ECDH", "kEECDH":
			continue
		case "AESGCM":
			part = "GCM"
		case "SHA1":
			part = "SHA"
		case "aRSA", "aECDSA":
			part = part[1:]
		case "RSA": // OpenSSL means the key exchange.
			return false
		}
		if !slices.Contains(strings.Split(name, "-"), part) && (part != "AES" || !strings.Contains(name, part)) {
			return false
		}
	}
	return true
}
