package nginx

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// certificateNames gives every known host a file of its own, so that which pair it gets can change without a reload.
func (r *renderer) certificateNames() {
	var pairs routing.Hosts[routing.Certificate]
	hosts := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.table.Certificates)) {
		pair := r.table.Certificates[name]
		for _, host := range pair.Hosts {
			pairs.Set(host, &pair)
			hosts[host] = true
		}
	}
	for _, route := range r.table.Routes {
		hosts[route.Host] = true
	}
	var fallback routing.Certificate
	for _, name := range r.table.DefaultCertificates {
		fallback = r.table.Certificates[name]
	}
	r.certificates["host-default"] = fallback
	r.add(`map "=$ssl_server_name" $certificate {` + "\ndefault host-default;")
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if !validHost(host) {
			continue
		}
		file := "host-" + digest(host)
		switch exact, wildcard := pairs.Find(host); {
		case exact != nil:
			r.certificates[file] = *exact
		case wildcard != nil:
			r.certificates[file] = *wildcard
		default:
			r.certificates[file] = fallback
		}
		r.add(hostKey(host) + " " + file + ";")
	}
	r.add("}")
}

func (r *renderer) backendTLS(settings *routing.BackendTLS) (string, error) {
	if settings == nil {
		return "", nil
	}
	text, err := r.identity(settings)
	if err != nil {
		return "", err
	}
	if settings.ServerName != "" {
		if text += "proxy_ssl_name " + literal(settings.ServerName) + ";\n"; !settings.NoSNI {
			text += "proxy_ssl_server_name on;\n"
		}
	}
	if settings.Depth > 0 {
		text += fmt.Sprintf("proxy_ssl_verify_depth %d;\n", settings.Depth)
	}
	if len(settings.CA) == 0 {
		return text, nil
	}
	// nginx fails as a whole on a file that it cannot read, so it gets only what parses.
	authorities := []byte(strings.Join(supervisor.Authorities(settings.CA), ""))
	if len(authorities) == 0 {
		return "", errors.New("its CA holds no certificate; put PEM in ca.crt")
	}
	file := "ca-" + digest(string(authorities))
	r.files[file] = authorities
	return text + "proxy_ssl_verify on;\nproxy_ssl_trusted_certificate " + file + ";\n", nil
}

// identity has nginx show a backend a certificate. nginx fails as a whole on a pair that it cannot read.
func (r *renderer) identity(settings *routing.BackendTLS) (string, error) {
	if len(settings.Chain)+len(settings.Key) == 0 {
		return "", nil
	}
	if _, err := tls.X509KeyPair(settings.Chain, settings.Key); err != nil {
		return "", errors.New("the certificate to show it does not go with its key; put a PEM pair in tls.crt and tls.key")
	}
	pair := slices.Concat(settings.Chain, []byte("\n"), []byte(settings.Key))
	file := "pair-" + digest(string(pair))
	r.files[file] = pair
	// As a variable, the pair is read for each connection, so one that OpenSSL refuses fails only its own route.
	return fmt.Sprintf("proxy_ssl_certificate \"${nothing}%s\";\nproxy_ssl_certificate_key \"${nothing}%[1]s\";\n", file), nil
}
