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

// secretIndex checks each Secret once, and only if it is used.
type secretIndex struct {
	*reads
	secrets map[types.NamespacedName]*corev1.Secret
	pairs   map[types.NamespacedName]pair
	hidden  bool
}

// unreadPEM stands in for the content of a hidden Secret. It is not empty, since a backend with no CA is verified in another way.
const unreadPEM = "unread"

// pair is a checked certificate and key, or else the problem with them. That of an unread Secret has no leaf.
type pair struct {
	chain   []byte
	key     secret.Bytes
	leaf    *x509.Certificate
	names   servedNames
	problem *fault.Fault
}

func (x *secretIndex) find(name types.NamespacedName) *corev1.Secret {
	x.note(onSecret, name)
	return x.secrets[name]
}

func (x *secretIndex) pair(name types.NamespacedName) pair {
	s := x.find(name)
	if s == nil && x.hidden { // It may exist, though the input lacks it.
		return pair{chain: []byte(unreadPEM), key: secret.Bytes(unreadPEM)}
	}
	if s == nil {
		return pair{problem: fault.New(ReasonSecretNotFound, "TLS Secret %.253q does not exist in namespace %s, so the default certificate is served",
			name.Name, name.Namespace).WithRemedy("create it with type kubernetes.io/tls, or correct secretName")}
	}
	checked, known := x.pairs[name]
	if !known {
		checked = checkPair(s)
		x.pairs[name] = checked
	}
	return checked
}

// checkPair words its own messages: those of the parsers can quote their input.
func checkPair(s *corev1.Secret) pair {
	invalid := func(lacks, remedy string) pair {
		return pair{problem: fault.New(ReasonInvalidCertificate, "Secret %s has no %s", nameOf(s), lacks).WithRemedy("%s", remedy)}
	}
	for _, field := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
		if len(secretValue(s, field)) == 0 {
			return invalid(field, "put the PEM certificate chain in tls.crt and its key in tls.key")
		}
	}
	chain, leaf := parseChain(secretValue(s, corev1.TLSCertKey))
	if leaf == nil {
		return invalid("readable certificate in "+corev1.TLSCertKey, "put the chain there as PEM, the server's certificate first")
	}
	key := secretValue(s, corev1.TLSPrivateKeyKey)
	if _, err := tls.X509KeyPair(chain, key); err == nil {
		return pair{chain: chain, key: key, leaf: leaf, names: namesIn(leaf)}
	}
	if !holdsKey(key) {
		return invalid("readable key in "+corev1.TLSPrivateKeyKey, "put an unencrypted RSA, ECDSA or Ed25519 key there as PEM")
	}
	return pair{problem: fault.New(ReasonKeyMismatch, "the key in Secret %s does not match the first certificate in its tls.crt", nameOf(s)).
		WithRemedy("store the key that the certificate was issued for, and put the server's certificate first")}
}

func (x *secretIndex) authorities(name types.NamespacedName) ([]byte, error) {
	s := x.find(name)
	if s == nil {
		return absentAuthorities(objectref.Secret, name, x.hidden)
	}
	return parseAuthorities(objectref.Secret, secretValue(s, berthv1.CAKey))
}

func absentAuthorities(kind string, name types.NamespacedName, hidden bool) ([]byte, error) {
	if hidden {
		return []byte(unreadPEM), nil
	}
	return nil, fault.Errorf("no such %s is in namespace %s", kind, name.Namespace).
		WithRemedy("create it with the CA's certificate in %s, or correct the name", berthv1.CAKey)
}

func parseAuthorities(kind string, text []byte) ([]byte, error) {
	chain, first := parseChain(text)
	if first == nil {
		return nil, fault.Errorf("that %s has no readable certificate in %s", kind, berthv1.CAKey).WithRemedy("put the CA's there as PEM")
	}
	return chain, nil
}

// secretValue also reads stringData, which no API server has folded into a Secret from a file.
func secretValue(s *corev1.Secret, field string) []byte {
	if text, ok := s.StringData[field]; ok {
		return []byte(text)
	}
	return s.Data[field]
}

// parseChain keeps only the certificates, since a chain is not treated as
// secret and some tools put the key in the same file. The leaf is nil if it is unreadable.
func parseChain(text []byte) (chain []byte, leaf *x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if leaf == nil {
			var err error
			if leaf, err = x509.ParseCertificate(block.Bytes); err != nil {
				return nil, nil
			}
		}
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	return chain, leaf
}

func holdsKey(text []byte) bool {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			_, pkcs8 := x509.ParsePKCS8PrivateKey(block.Bytes)
			_, pkcs1 := x509.ParsePKCS1PrivateKey(block.Bytes)
			_, ec := x509.ParseECPrivateKey(block.Bytes)
			return pkcs8 == nil || pkcs1 == nil || ec == nil
		}
	}
	return false
}

// mostCertificateNames bounds the work of checking one certificate against the owners of hosts.
const mostCertificateNames = 1000

// servedNames are the hosts for which a provider that picks a certificate by its names would serve it.
type servedNames struct {
	// hosts are sorted. They are nil if there is an error.
	hosts []string
	// err says why the names cannot be checked against other namespaces' hosts.
	err error
}

// namesIn reads a certificate's names as loosely as Traefik does. It splits a name at commas and ignores final dots.
func namesIn(leaf *x509.Certificate) servedNames {
	written := strings.Join(append([]string{leaf.Subject.CommonName}, leaf.DNSNames...), ",")
	var names []string
	for name := range strings.SplitSeq(written, ",") {
		if strings.HasPrefix(name, "*.*") {
			// Some versions of Traefik match one label for each star.
			return servedNames{err: fault.Errorf("its name %.100q has several wildcards", name).WithRemedy("issue it without that name")}
		}
		names = appendHosts(names, strings.TrimRight(name, "."))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > mostCertificateNames {
		return servedNames{err: fault.Errorf("it has more than %d names", mostCertificateNames).WithRemedy("split it into several certificates")}
	}
	return servedNames{hosts: names}
}
