package ingress

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
)

// This file reads certificates from Secrets. Secrets are hidden if the user of a command may not list them. A hidden
// Secret is assumed to be valid, and gets placeholder content.

// secretIndex looks up Secrets, and parses the certificates in them. It parses a key pair only when a route first needs it.
type secretIndex struct {
	*readRecorder
	secrets map[types.NamespacedName]*corev1.Secret
	// pairs caches the result of parseKeyPair for each Secret, until the Secret changes.
	pairs       map[types.NamespacedName]keyPair
	assumptions *assumptions
}

// placeholderPEM replaces the content of a hidden Secret or ConfigMap.
// It must not be empty, or a backend that names a private CA would be shown as if it named none.
const placeholderPEM = "unread"

// keyPair is a TLS Secret's checked certificate chain and key. If the Secret is missing or invalid, only problem is set.
type keyPair struct {
	chain []byte
	key   secret.Bytes
	// leaf is the first certificate of the chain. It is nil for a hidden Secret.
	leaf    *x509.Certificate
	names   certificateNames
	problem *fault.Fault
}

// find returns a Secret, or nil if the input lacks it.
func (x *secretIndex) find(name types.NamespacedName) *corev1.Secret {
	x.recordRead(onSecret, name)
	return x.secrets[name]
}

// keyPair returns the certificate and key in a TLS Secret.
func (x *secretIndex) keyPair(name types.NamespacedName) keyPair {
	s := x.find(name)
	if s == nil && x.assumptions.covers(objectref.Secret, name) { // The Secret may exist, though the input lacks it.
		return keyPair{chain: []byte(placeholderPEM), key: secret.Bytes(placeholderPEM)}
	}
	if s == nil {
		return keyPair{problem: fault.New(ReasonSecretNotFound,
			"TLS Secret %.253q does not exist in namespace %s, so the default certificate is served", name.Name, name.Namespace).
			WithRemedy("create it with type kubernetes.io/tls, or correct secretName")}
	}
	pair, known := x.pairs[name]
	if !known {
		pair = parseKeyPair(s)
		x.pairs[name] = pair
	}
	return pair
}

// parseKeyPair checks that a Secret has a certificate and the matching key.
// It never passes on the errors of Go's parsers, because those can quote the Secret's content.
func parseKeyPair(s *corev1.Secret) keyPair {
	lacking := func(what, remedy string) keyPair {
		return keyPair{problem: fault.New(ReasonInvalidCertificate, "Secret %s has no %s", nameOf(s), what).WithRemedy("%s", remedy)}
	}
	for _, field := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
		if len(secretValue(s, field)) == 0 {
			return lacking(field, "put the PEM certificate chain in tls.crt and its key in tls.key")
		}
	}
	chain, leaf := parseChain(secretValue(s, corev1.TLSCertKey))
	if leaf == nil {
		return lacking("readable certificate in "+corev1.TLSCertKey, "put the chain there as PEM, the server's certificate first")
	}
	key := secretValue(s, corev1.TLSPrivateKeyKey)
	if _, err := tls.X509KeyPair(chain, key); err == nil {
		return keyPair{chain: chain, key: key, leaf: leaf, names: readCertificateNames(leaf)}
	}
	if !hasReadableKey(key) {
		return lacking("readable key in "+corev1.TLSPrivateKeyKey, "put an unencrypted RSA, ECDSA or Ed25519 key there as PEM")
	}
	return keyPair{problem: fault.New(ReasonKeyMismatch,
		"the key in Secret %s does not match the first certificate in its tls.crt", nameOf(s)).
		WithRemedy("store the key that the certificate was issued for, and put the server's certificate first")}
}

// caCertificates returns the certificates in a Secret's ca.crt, as PEM.
func (x *secretIndex) caCertificates(name types.NamespacedName) ([]byte, error) {
	s := x.find(name)
	if s == nil {
		return caOfAbsentObject(objectref.Secret, name, x.assumptions.covers(objectref.Secret, name))
	}
	return parseCACertificates(objectref.Secret, secretValue(s, berthv1.CAKey))
}

// caOfAbsentObject returns the error for a Secret or ConfigMap that the input lacks. If it is hidden, it returns a placeholder.
func caOfAbsentObject(kind string, name types.NamespacedName, hidden bool) ([]byte, error) {
	if hidden {
		return []byte(placeholderPEM), nil
	}
	return nil, fault.Errorf("that %s does not exist in namespace %s", kind, name.Namespace).
		WithRemedy("create it with the CA's certificate in %s, or correct the name", berthv1.CAKey)
}

// parseCACertificates returns the certificates in the text of a ca.crt. The kind of its object is for the error's message.
func parseCACertificates(kind string, text []byte) ([]byte, error) {
	chain, first := parseChain(text)
	if first == nil {
		return nil, fault.Errorf("that %s has no readable certificate in %s", kind, berthv1.CAKey).
			WithRemedy("put the CA's certificate there as PEM")
	}
	return chain, nil
}

// secretValue returns one entry of a Secret.
// It looks in stringData first, because a Secret from a manifest file has not had that merged into its data by an API server.
func secretValue(s *corev1.Secret, field string) []byte {
	if text, ok := s.StringData[field]; ok {
		return []byte(text)
	}
	return s.Data[field]
}

// parseChain returns the certificates in PEM text, and the first of them parsed. Both are nil if there is no readable first certificate.
// It drops all other PEM blocks, because some tools put the private key in the same file, and Berth treats a chain as public.
func parseChain(text []byte) (chain []byte, leaf *x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if leaf == nil {
			parsed, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, nil
			}
			leaf = parsed
		}
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	return chain, leaf
}

// hasReadableKey reports whether the first private key in PEM text can be parsed.
func hasReadableKey(text []byte) bool {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			_, pkcs8Err := x509.ParsePKCS8PrivateKey(block.Bytes)
			_, pkcs1Err := x509.ParsePKCS1PrivateKey(block.Bytes)
			_, ecErr := x509.ParseECPrivateKey(block.Bytes)
			return pkcs8Err == nil || pkcs1Err == nil || ecErr == nil
		}
	}
	return false
}

// maxCertificateNames bounds the work of checking one certificate's names against the owners of hosts.
const maxCertificateNames = 1000

// certificateNames are the hosts that a certificate would be served for, by a provider that picks certificates by their names.
type certificateNames struct {
	// hosts is sorted. It is nil if err is set.
	hosts []string
	// err explains why the names cannot be checked against other namespaces' hosts.
	err error
}

// readCertificateNames returns the names in a certificate. It must find every name that Traefik would serve the certificate for.
// So, like Traefik, it includes the common name, splits names at commas, and ignores final dots.
func readCertificateNames(leaf *x509.Certificate) certificateNames {
	written := strings.Join(append([]string{leaf.Subject.CommonName}, leaf.DNSNames...), ",")
	var names []string
	for name := range strings.SplitSeq(written, ",") {
		if strings.HasPrefix(name, "*.*") {
			// Some versions of Traefik match one label for each star, and the rules for hosts cannot express that.
			return certificateNames{err: fault.Errorf("its name %.100q has several wildcards", name).WithRemedy("issue it without that name")}
		}
		names = appendValidHosts(names, strings.TrimRight(name, "."))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > maxCertificateNames {
		err := fault.Errorf("it has more than %d names", maxCertificateNames).WithRemedy("split it into several certificates")
		return certificateNames{err: err}
	}
	return certificateNames{hosts: names}
}
