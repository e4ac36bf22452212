package standalone

import (
	"bytes"
	"cmp"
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

const (
	// caFileName holds the CA's certificate and its key, so that no power cut can part them.
	caFileName = "ca.pem"
	// rootFileName is the CA's certificate alone, for clients.
	rootFileName = "ca.crt"
	// caNamespace is where a class's caSecretName is looked up, as in the shipped install.
	caNamespace = "berth-system"
)

// certifier issues the default certificates. Only the CA is kept on disk: the rest is made again at each start.
type certifier struct {
	// folder is empty if nothing is kept.
	folder string
	// ca is the content of caFileName, or what it should be while unsaved.
	ca      []byte
	unsaved bool
	// fileError is why the CA could not be read, saved or published.
	fileError error
	issued    map[types.NamespacedName]certificate.Bundle
	findings  []Finding
	decidedAt time.Time
}

// decide brings the certificates in line with the plan.
func (c *certifier) decide(current *resolution, now time.Time) {
	authorities := &certificate.Authorities{Namespace: caNamespace, Secrets: map[string]*corev1.Secret{}, Now: now}
	for _, secret := range current.world.Secrets {
		if secret.Namespace == caNamespace {
			authorities.Secrets[secret.Name] = secret
		}
	}
	authorities.Own, authorities.OwnProblem = c.keepCA(now)
	// Rounding drops the monotonic reading, so that a step of the clock counts as time passed.
	c.findings, c.decidedAt = nil, now.Round(0)
	if c.fileError != nil {
		c.findings = append(c.findings, fileProblem(c.folder, c.fileError))
	}
	issued := map[types.NamespacedName]certificate.Bundle{}
	for _, claim := range current.serving {
		serving, key := claim.Balancer.Serving, claim.Key()
		decision := authorities.Decide(serving, c.issued[key])
		issued[key] = *cmp.Or(decision.Replacement, new(c.issued[key]))
		about := current.claimOf(claim)
		switch {
		case decision.Problem != nil && serving.Class != nil: // a missing class is the claim's problem already
			c.findings = append(c.findings, about.finding(decision.Problem, false))
		case decision.Warning != nil:
			c.findings = append(c.findings, about.finding(decision.Warning, true))
		}
	}
	c.issued = issued
}

// outdated says that decide has something to do, though no manifest has changed.
func (c *certifier) outdated(now time.Time) bool {
	if c.fileError != nil || now.Sub(c.decidedAt).Abs() >= certificate.Recheck {
		return true
	}
	if c.folder == "" {
		return false
	}
	stored, err := os.ReadFile(filepath.Join(c.folder, caFileName))
	return err != nil || !bytes.Equal(stored, c.ca)
}

// keepCA makes, renews and publishes Berth's own CA. It never writes over a file that it cannot read.
func (c *certifier) keepCA(now time.Time) (*certificate.CA, *fault.Fault) {
	path := filepath.Join(c.folder, caFileName)
	c.fileError = nil
	if c.folder != "" && !c.unsaved {
		stored, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.fileError = fault.Errorf("cannot read the CA: %v", err).WithRemedy("mend its mode, or move it away to have a new CA made")
			return nil, fault.New(certificate.ReasonInvalidCA, "no certificate is issued").WithRemedy("mend %s", path)
		}
		c.ca = stored
	}
	var stored *certificate.Bundle
	if c.ca != nil {
		stored = &certificate.Bundle{Chain: c.ca, Key: c.ca}
	}
	kept, changed, err := certificate.KeepOwnCA(stored, now)
	if changed {
		c.ca, c.unsaved = slices.Concat(kept.Chain, kept.Key), true
	}
	ca, problem := certificate.ReadCA(kept, path, "move the file away to have a new CA made", now)
	if c.fileError = err; err == nil && c.folder != "" && ca != nil {
		if err := c.save(ca.Root()); err != nil {
			c.fileError = fault.Errorf("cannot save the CA: %v", err).
				WithRemedy("free some space or mend the folder's mode, or a restart may bring a CA that no client trusts")
		}
	}
	return ca, problem
}

// save writes the key first, so that a CA that clients have seen is never lost.
func (c *certifier) save(root []byte) error {
	if c.unsaved {
		if err := replaceFile(filepath.Join(c.folder, caFileName), c.ca); err != nil {
			return err
		}
		c.unsaved = false
	}
	path := filepath.Join(c.folder, rootFileName)
	if published, err := os.ReadFile(path); err == nil && bytes.Equal(published, root) {
		return nil
	}
	return replaceFile(path, root)
}
