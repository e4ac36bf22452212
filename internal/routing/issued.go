package routing

import (
	"maps"
	"slices"

	"github.com/berth-lb/berth/internal/base/secret"
)

// IssuedCertificate names the entry of Table.Certificates that Berth issued.
const IssuedCertificate = "issued"

// WithIssued is the table with the certificate that Berth issued, if there is one, as its last default.
func (t *Table) WithIssued(chain []byte, key secret.Bytes) *Table {
	if len(chain) == 0 {
		return t
	}
	next := *t
	next.DefaultCertificates = append(slices.Clip(t.DefaultCertificates), IssuedCertificate)
	next.Certificates = map[string]Certificate{IssuedCertificate: {Chain: chain, Key: key}}
	maps.Copy(next.Certificates, t.Certificates)
	return &next
}
