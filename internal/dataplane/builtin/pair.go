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

// loadedPair is one of a table's certificates. It is never changed once built.
type loadedPair struct {
	// digest is a digest of the PEM, so that an unchanged pair is not parsed again.
	digest [sha256.Size]byte
	// good is the last pair under this name that parsed, or nil.
	good *goodPair
}

// goodPair is kept as the feed's text, where there is one, and stays parsed only from
// a handshake to the next collection. Thousands of them would not fit twice.
type goodPair struct {
	digest  [sha256.Size]byte
	expiry  int64
	encoded []byte
	// alwaysParsed is for a pair with no text.
	alwaysParsed *tls.Certificate

	mu     sync.Mutex
	parsed weak.Pointer[tls.Certificate]
}

// load is false for a new pair that does not parse. It gives no cause, since the parser's can quote its input.
func (l *loadedPair) load(source *routing.Certificate, encoded []byte) bool {
	earlier, chain := l.digest, sha256.Sum256(source.Chain)
	l.digest = sha256.Sum256(append(chain[:], source.Key...))
	if len(source.Chain) == 0 {
		return true
	}
	if l.digest == earlier {
		if encoded != nil && l.good != nil && l.good.digest == l.digest {
			l.good = &goodPair{digest: l.digest, expiry: l.good.expiry, encoded: encoded} // The feed has let go of the old text.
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

func parsePair(source *routing.Certificate) (pair *tls.Certificate, expiry int64) {
	parsed, err := tls.X509KeyPair(source.Chain, source.Key)
	if err != nil {
		return nil, 0
	}
	expiry = parsed.Leaf.NotAfter.Unix()
	parsed.Leaf = nil // Several kilobytes each, and handshakes do not need it.
	return &parsed, expiry
}

// certificate is nil if the table lacks the pair, or never had a good one under its name.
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
		_ = json.Unmarshal(good.encoded, &source) // It has been read before.
		parsed, _ = parsePair(&source)
		good.parsed = weak.Make(parsed)
	}
	return parsed
}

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
