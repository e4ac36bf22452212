// Package keyring gives every certificate of a route table a pair that can be served.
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

// Keyring does for another provider what the builtin proxy does for itself: it keeps the last good pairs, and picks the default.
type Keyring struct {
	byName     map[string]keptPair
	selfSigned routing.Certificate
	signedFor  []string
}

type keptPair struct{ source, good routing.Certificate }

// Complete copies a table, and gives each of its certificates a pair. The default one is named routing.DefaultCertificate.
func (k *Keyring) Complete(table *routing.Table, log *slog.Logger) (*routing.Table, error) {
	kept := make(map[string]keptPair, len(table.Certificates))
	for name, source := range table.Certificates {
		pair := k.byName[name]
		if len(source.Chain) > 0 && (!bytes.Equal(source.Chain, pair.source.Chain) || !bytes.Equal(source.Key, pair.source.Key)) {
			if good, err := rewrite(tls.X509KeyPair(source.Chain, source.Key)); err != nil {
				log.Warn("certificate and key are not a usable pair; serving the last good one, or the default", "certificate", name)
			} else {
				pair.good = good
			}
		}
		pair.source = source
		kept[name] = pair
	}
	k.byName = kept
	fallback, err := k.fallback(table)
	if err != nil {
		return nil, fmt.Errorf("make a default certificate: %w", err)
	}
	completed := *table
	completed.DefaultCertificates = []string{routing.DefaultCertificate}
	completed.Certificates = map[string]routing.Certificate{routing.DefaultCertificate: fallback}
	for name, pair := range kept {
		if len(pair.good.Chain) == 0 {
			pair.good = fallback
		}
		if pair.good.Hosts = pair.source.Hosts; len(pair.good.Hosts) > 0 {
			completed.Certificates[name] = pair.good
		}
	}
	return &completed, nil
}

func (k *Keyring) fallback(table *routing.Table) (routing.Certificate, error) {
	for _, name := range table.DefaultCertificates {
		if good := k.byName[name].good; len(good.Chain) > 0 {
			return good, nil
		}
	}
	if len(k.selfSigned.Chain) == 0 || !slices.Equal(k.signedFor, table.DefaultCertificateNames) {
		signed, err := SelfSign(table.DefaultCertificateNames)
		if err == nil {
			k.selfSigned, err = rewrite(*signed, nil)
		}
		if err != nil {
			return routing.Certificate{}, err
		}
		k.signedFor = table.DefaultCertificateNames
	}
	return k.selfSigned, nil
}

// rewrite encodes a pair anew, so that no text from around its PEM blocks reaches a program.
func rewrite(parsed tls.Certificate, err error) (routing.Certificate, error) {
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
