package explain

import (
	"cmp"
	"crypto/tls"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// certificateFor chooses as a proxy that has just started would: it has no earlier pair of a Secret that is now broken.
func certificateFor(table *routing.Table, request Request) *Certificate {
	var byHost routing.Hosts[string]
	for name, certificate := range table.Certificates {
		for _, host := range certificate.Hosts {
			byHost.Set(host, &name)
		}
	}
	own := cmp.Or(byHost.Find(request.ServerName()))
	names := table.DefaultCertificates
	if own != nil {
		names = append([]string{*own}, names...)
	}
	for i, name := range names {
		if pair, err := tls.X509KeyPair(table.Certificates[name].Chain, table.Certificates[name].Key); err == nil {
			return &Certificate{name, own == nil || i > 0, pair.Leaf.VerifyHostname(request.Name) == nil, pair.Leaf.NotAfter}
		}
	}
	return &Certificate{Name: "generated", Default: true, Covers: slices.ContainsFunc(table.DefaultCertificateNames, func(name string) bool {
		return name == request.Name || covers(name, request.Name)
	})}
}
