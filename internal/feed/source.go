package feed

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed/mount"
)

// Source has the address and the credentials with which a pod connects to the feed.
type Source struct {
	Address string
	CA      *x509.CertPool
	Token   secret.Bytes
	// CAFingerprint is the CertificatesFingerprint of the file that CA was read from.
	CAFingerprint string
}

// SourceFromDir returns a function that reads a Source from the files in dir. The function reads the files again at
// each call, because the kubelet refreshes them.
func SourceFromDir(dir string) func() (Source, error) {
	return func() (Source, error) {
		address, addressErr := os.ReadFile(filepath.Join(dir, mount.AddressFile))
		ca, caErr := os.ReadFile(filepath.Join(dir, mount.CAFile))
		token, tokenErr := os.ReadFile(filepath.Join(dir, mount.TokenFile))
		if err := errors.Join(addressErr, caErr, tokenErr); err != nil {
			return Source{}, err
		}
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(ca) {
			return Source{}, fmt.Errorf("%s holds no certificate", filepath.Join(dir, mount.CAFile))
		}
		return Source{
			Address:       string(bytes.TrimSpace(address)),
			Token:         bytes.TrimSpace(token),
			CA:            roots,
			CAFingerprint: CertificatesFingerprint(ca),
		}, nil
	}
}
