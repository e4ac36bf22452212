package standalone

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/certificate"
)

// This file issues each claim's default certificate, as the operator does on a cluster. Berth's own CA is kept in the
// state folder, which is the folder of --state-dir. A class may name another CA, in a Secret among the files.

const (
	// caFileName is the file with the CA's certificate and key. They share a file so that a power cut cannot leave
	// one without the other.
	caFileName = "ca.pem"
	// rootFileName is the file with only the CA's certificate, for clients to trust.
	rootFileName = "ca.crt"
	// caNamespace is the namespace of the Secret that a class names in caSecretName. The default install uses the same.
	caNamespace = "berth-system"
)

// issuer issues the claims' default certificates. It saves only the CA, and issues new certificates at each start.
type issuer struct {
	// folder is the state folder. If it is empty, the CA is kept only in memory.
	folder string
	// caPEM is the certificate and the key of Berth's own CA. caIsUnsaved is true while caFileName does not have them.
	caPEM       []byte
	caIsUnsaved bool
	// caError says why Berth's own CA could not be read, created or saved.
	caError error

	// These are the results of the last call of the method issue: each claim's certificate, the findings, and the time.
	issued    map[types.NamespacedName]certificate.Bundle
	findings  []Finding
	checkedAt time.Time
}

// issue gives each serving claim a certificate for its addresses and names. It keeps a certificate that is still right.
func (i *issuer) issue(current *resolution, now time.Time) {
	authorities := &certificate.Authorities{Namespace: caNamespace, Secrets: map[string]*corev1.Secret{}, Now: now}
	for _, secret := range current.objects.Secrets {
		if secret.Namespace == caNamespace {
			authorities.Secrets[secret.Name] = secret
		}
	}
	authorities.Own, authorities.OwnProblem = i.syncCA(now)
	// Round(0) drops the monotonic reading. Certificates expire by the wall clock, so isOutdated must see it jump.
	i.checkedAt = now.Round(0)
	i.findings = nil
	if i.caError != nil {
		i.findings = append(i.findings, generalProblem(i.folder, i.caError))
	}
	issued := map[types.NamespacedName]certificate.Bundle{}
	for _, planned := range current.servingClaims {
		serving := planned.Balancer.Serving
		bundle := i.issued[planned.Key()]
		decision := authorities.Decide(serving, bundle)
		if decision.Replacement != nil {
			bundle = *decision.Replacement
		}
		issued[planned.Key()] = bundle

		claim := current.newClaim(planned)
		switch {
		case decision.Problem != nil && serving.Class != nil: // A missing class is already reported as the claim's problem.
			i.findings = append(i.findings, claim.finding(decision.Problem, asProblem))
		case decision.Warning != nil:
			i.findings = append(i.findings, claim.finding(decision.Warning, asNotice))
		}
	}
	i.issued = issued
}

// isOutdated reports whether the method issue must run again though no manifest has changed. That is so after an error,
// when it is time to check for renewals, and when someone has replaced or removed the CA's file.
func (i *issuer) isOutdated(now time.Time) bool {
	if i.caError != nil || now.Sub(i.checkedAt).Abs() >= certificate.RecheckInterval {
		return true
	}
	if i.folder == "" {
		return false
	}
	onDisk, err := os.ReadFile(filepath.Join(i.folder, caFileName))
	return err != nil || !bytes.Equal(onDisk, i.caPEM)
}

// syncCA returns Berth's own CA. It reads the CA from its file, creates or renews it if needed, and saves it.
// It never overwrites a CA file that is unreadable or damaged.
func (i *issuer) syncCA(now time.Time) (*certificate.CA, *fault.Fault) {
	path := filepath.Join(i.folder, caFileName)
	// A CA that is still unsaved is newer than the file, so the file is not read then.
	if i.folder != "" && !i.caIsUnsaved {
		onDisk, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			i.caError = fault.Errorf("cannot read the CA: %v", err).
				WithRemedy("fix the file's permissions, or move it away to have a new CA made")
			return nil, fault.New(certificate.ReasonInvalidCA, "no certificate is issued, because the CA cannot be read").
				WithRemedy("fix %s", path)
		}
		i.caPEM = onDisk
	}
	var stored *certificate.Bundle
	if i.caPEM != nil {
		stored = &certificate.Bundle{Chain: i.caPEM, Key: i.caPEM}
	}
	bundle, changed, err := certificate.EnsureOwnCA(stored, now)
	i.caError = err
	if changed {
		i.caPEM = slices.Concat(bundle.Chain, bundle.Key)
		i.caIsUnsaved = true
	}
	ca, problem := certificate.ReadCA(bundle, path, "move the file away to have a new CA made", now)
	if i.caError == nil && i.folder != "" && ca != nil {
		if err := i.saveCA(ca.Root()); err != nil {
			i.caError = fault.Errorf("cannot save the CA: %v", err).
				WithRemedy("free some space or fix the folder's permissions (until then, a restart may make a new CA that no client trusts)")
		}
	}
	return ca, problem
}

// saveCA writes each of the CA's two files if it is out of date. The file with the key is written first, so that
// clients never trust a CA whose key a restart would lose.
func (i *issuer) saveCA(root []byte) error {
	if i.caIsUnsaved {
		if err := replaceFile(filepath.Join(i.folder, caFileName), i.caPEM); err != nil {
			return err
		}
		i.caIsUnsaved = false
	}
	path := filepath.Join(i.folder, rootFileName)
	if onDisk, err := os.ReadFile(path); err == nil && bytes.Equal(onDisk, root) {
		return nil
	}
	return replaceFile(path, root)
}
