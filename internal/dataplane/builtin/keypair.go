package builtin

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"sync"
	"weak"

	"github.com/berth-lb/berth/internal/routing"
)

// A pair is a certificate chain with its private key. This file keeps the pairs of a route table in little memory. "The
// feed's text" is the JSON in which a pair arrived from the operator. The feed's receiver keeps that text in memory
// anyway, so referring to it costs nothing.

// loadedPair is one of a table's certificates, with its key. It is never changed once it is in a table.
type loadedPair struct {
	// digest is a hash of the latest PEM, so that an unchanged pair is not parsed again.
	digest [sha256.Size]byte
	// good is the last pair of this name that parsed, or nil. It stays in use if a later pair is broken.
	good *goodPair
}

// goodPair is a certificate and key that are known to parse.
//
// Thousands of certificates would not fit in memory both as text and parsed. So a goodPair shares the feed's text,
// is parsed when a handshake needs it, and stays parsed only until the next garbage collection.
type goodPair struct {
	digest [sha256.Size]byte
	// expiry is in Unix seconds.
	expiry int64
	// encoded is the feed's JSON for the certificate. It is nil if the table did not come from the feed.
	encoded []byte
	// alwaysParsed is set if there is no JSON from the feed, because the certificate then cannot be parsed again.
	alwaysParsed *tls.Certificate

	mu     sync.Mutex
	parsed weak.Pointer[tls.Certificate]
}

// load updates the pair from a table's entry. It returns false if the entry is new and does not parse.
// It returns no error, because the parser's error can quote the key.
func (l *loadedPair) load(source *routing.Certificate, encoded []byte) bool {
	earlierDigest := l.digest
	chainDigest := sha256.Sum256(source.Chain)
	l.digest = sha256.Sum256(append(chainDigest[:], source.Key...))
	if len(source.Chain) == 0 { // The operator found the Secret broken, so the last good pair stays in use.
		return true
	}
	if l.digest == earlierDigest {
		if encoded != nil && l.good != nil && l.good.digest == l.digest {
			// Share the feed's new text, so that the old text can be freed.
			l.good = &goodPair{digest: l.digest, expiry: l.good.expiry, encoded: encoded}
		}
		return true
	}
	parsed, expiry := parsePair(source)
	if parsed == nil {
		return false
	}
	l.good = &goodPair{digest: l.digest, expiry: expiry, encoded: encoded}
	if encoded == nil {
		l.good.alwaysParsed = parsed
	}
	return true
}

// parsePair returns the parsed certificate and when it expires, or nil if the certificate and key are not a usable pair.
func parsePair(source *routing.Certificate) (pair *tls.Certificate, expiry int64) {
	parsed, err := tls.X509KeyPair(source.Chain, source.Key)
	if err != nil {
		return nil, 0
	}
	expiry = parsed.Leaf.NotAfter.Unix()
	parsed.Leaf = nil // The leaf takes several kilobytes, and handshakes do not need it.
	return &parsed, expiry
}

// certificate returns the last good pair, and parses it if necessary. It returns nil if l is nil, or has never had a good pair.
func (l *loadedPair) certificate() *tls.Certificate {
	if l == nil || l.good == nil {
		return nil
	}
	good := l.good
	if good.alwaysParsed != nil {
		return good.alwaysParsed
	}
	good.mu.Lock()
	defer good.mu.Unlock()
	parsed := good.parsed.Value()
	if parsed == nil {
		var source routing.Certificate
		_ = json.Unmarshal(good.encoded, &source) // The same text has been decoded before.
		parsed, _ = parsePair(&source)
		good.parsed = weak.Make(parsed)
	}
	return parsed
}

// cost estimates the pair's memory, apart from the feed's text.
func (l *loadedPair) cost() int64 {
	cost := int64(routing.PairBytes)
	if l.good != nil && l.good.alwaysParsed != nil {
		for _, der := range l.good.alwaysParsed.Certificate {
			cost += int64(len(der))
		}
		if key, ok := l.good.alwaysParsed.PrivateKey.(*rsa.PrivateKey); ok {
			cost += rsaCopies * int64(key.Size())
		}
	}
	return cost
}
