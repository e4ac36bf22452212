package nginx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// declareCertificates declares $certificate, the certificate file for a TLS server name. Every known host has its own
// file, so its key pair can change without a reload.
func (r *renderer) declareCertificates() {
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
	for _, name := range r.table.DefaultCertificates { // The supervisor leaves exactly one name in this list.
		fallback = r.table.Certificates[name]
	}
	r.certificates["host-default"] = fallback
	r.add(`map "=$ssl_server_name" $certificate {` + "\ndefault host-default;")
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if !validHost(host) {
			continue
		}
		file := "host-" + digest(host)
		exact, wildcard := pairs.Find(host)
		r.certificates[file] = *cmp.Or(exact, wildcard, &fallback)
		r.add(hostKey(host) + " " + file + ";")
	}
	r.add("}")
}

// backendTLS returns the directives for TLS to a backend.
func (r *renderer) backendTLS(settings *routing.BackendTLS) (string, error) {
	if settings == nil {
		return "", nil
	}
	authorities, err := supervisor.CheckBackendTLS(settings)
	if err != nil {
		return "", err
	}
	text := ""
	if len(settings.Chain) > 0 {
		file := r.file("pair", slices.Concat(settings.Chain, []byte("\n"), []byte(settings.Key)))
		// With a variable in the name, nginx reads the key pair for each connection. So a pair that OpenSSL refuses
		// fails only its own route.
		text = fmt.Sprintf("proxy_ssl_certificate \"${nothing}%s\";\nproxy_ssl_certificate_key \"${nothing}%[1]s\";\n", file)
	}
	if settings.ServerName != "" {
		text += "proxy_ssl_name " + literal(settings.ServerName) + ";\n"
		if !settings.NoSNI {
			text += "proxy_ssl_server_name on;\n"
		}
	}
	if settings.Depth > 0 {
		text += fmt.Sprintf("proxy_ssl_verify_depth %d;\n", settings.Depth)
	}
	if len(authorities) > 0 {
		text += "proxy_ssl_verify on;\nproxy_ssl_trusted_certificate " + r.file("ca", []byte(strings.Join(authorities, ""))) + ";\n"
	}
	return text, nil
}

// file adds a file beside the configuration and returns its name, which is derived from its content.
func (r *renderer) file(kind string, content []byte) string {
	name := kind + "-" + digest(string(content))
	r.files[name] = content
	return name
}
