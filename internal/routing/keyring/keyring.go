// Package keyring makes sure that every certificate in a route table has a key pair that can be served.
// Providers other than the builtin one use it before they render a table. Read keyring.go first.
// selfsign.go makes the certificate of last resort, which the builtin proxy uses too.
package keyring

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"slices"

	"github.com/berth-lb/berth/internal/routing"
)

// Keyring remembers the last good key pair of each certificate, so that a broken Secret does not take a host down.
// The zero value is ready to use.
type Keyring struct {
	byName map[string]entry
	// selfSigned is the default certificate when the table has no usable one. It covers selfSignedNames.
	selfSigned      routing.Certificate
	selfSignedNames []string
}

// entry is what a Keyring remembers about one certificate.
type entry struct {
	// source is the certificate as the latest table has it. It may be broken.
	source routing.Certificate
	// lastGood is the most recent usable pair. It is empty if there has never been one.
	lastGood routing.Certificate
}

// Complete returns a copy of a table in which every certificate has a usable key pair.
// A broken certificate gets its last good pair, or else the default pair. The copy has the default certificate under
// the name routing.DefaultCertificate, and leaves out other certificates that have no hosts.
func (k *Keyring) Complete(table *routing.Table, log *slog.Logger) (*routing.Table, error) {
	entries := make(map[string]entry, len(table.Certificates))
	for name, source := range table.Certificates {
		e := k.byName[name]
		changed := !bytes.Equal(source.Chain, e.source.Chain) || !bytes.Equal(source.Key, e.source.Key)
		if changed && len(source.Chain) > 0 {
			if pair, err := encodePair(tls.X509KeyPair(source.Chain, source.Key)); err != nil {
				log.Warn("certificate and key are not a usable pair; serving the last good one, or the default", "certificate", name)
			} else {
				e.lastGood = pair
			}
		}
		e.source = source
		entries[name] = e
	}
	k.byName = entries

	fallback, err := k.defaultPair(table)
	if err != nil {
		return nil, fmt.Errorf("make a default certificate: %w", err)
	}
	completed := *table
	completed.DefaultCertificates = []string{routing.DefaultCertificate}
	completed.Certificates = map[string]routing.Certificate{routing.DefaultCertificate: fallback}
	for name, e := range entries {
		if len(e.source.Hosts) == 0 {
			continue
		}
		pair := e.lastGood
		if len(pair.Chain) == 0 {
			pair = fallback
		}
		pair.Hosts = e.source.Hosts
		completed.Certificates[name] = pair
	}
	return &completed, nil
}

// defaultPair returns the first of the table's default certificates that has a good pair.
// If none has, it returns a self-signed certificate, which is made again only when its names change.
func (k *Keyring) defaultPair(table *routing.Table) (routing.Certificate, error) {
	for _, name := range table.DefaultCertificates {
		if good := k.byName[name].lastGood; len(good.Chain) > 0 {
			return good, nil
		}
	}
	if len(k.selfSigned.Chain) == 0 || !slices.Equal(k.selfSignedNames, table.DefaultCertificateNames) {
		signed, err := SelfSign(table.DefaultCertificateNames)
		if err == nil {
			k.selfSigned, err = encodePair(*signed, nil)
		}
		if err != nil {
			return routing.Certificate{}, err
		}
		k.selfSignedNames = table.DefaultCertificateNames
	}
	return k.selfSigned, nil
}

// encodePair encodes a parsed key pair as PEM. Encoding it afresh drops any text that a tenant put around the PEM
// blocks, which an engine might interpret. The arguments are the results of tls.X509KeyPair, and an error is passed through.
func encodePair(parsed tls.Certificate, err error) (routing.Certificate, error) {
	if err != nil {
		return routing.Certificate{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(parsed.PrivateKey)
	pair := routing.Certificate{Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}
	for _, der := range parsed.Certificate {
		pair.Chain = append(pair.Chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return pair, err
}
