package filter

import (
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth-lb/berth/internal/base/htpasswd"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

// These bound the requests of one route that wait for their password to be hashed.
const (
	maxWaiting = 128
	maxWait    = 10 * time.Second
)

var errTooManyPasswords = errors.New("too many passwords wait to be checked; add a rate limit to the route, or lower the cost of its hashes")

type basic struct {
	users     map[string]secret.Bytes
	challenge string
	decoy     *decoy
	memory    *Memory
	// turn lets one request of the route queue for Memory.hashing, so routes take turns however long their own queues are.
	turn    chan struct{}
	waiting atomic.Int32
}

// newBasic takes a user with an unusable hash as one whom no password fits.
func newBasic(spec *routing.BasicAuth, memory *Memory) (*basic, error) {
	realm := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(spec.Realm)
	b := &basic{users: spec.Users, challenge: `Basic realm="` + realm + `"`, memory: memory, turn: make(chan struct{}, 1)}
	b.decoy = memory.decoys.get(spec, func() *decoy { return chooseDecoy(spec.Users) })
	if b.decoy.err != nil {
		return nil, b.decoy.err
	}
	return b, routing.CheckHeader("WWW-Authenticate", b.challenge)
}

// decoy is hashed for an unknown user, so that the time taken does not tell who exists.
type decoy struct {
	hash secret.Bytes
	// err says that no user has a usable hash.
	err error
}

func chooseDecoy(users map[string]secret.Bytes) *decoy {
	err := errors.New("its password file has no user; add one")
	for _, user := range slices.Sorted(maps.Keys(users)) {
		if err = htpasswd.Check(users[user]); err == nil {
			return &decoy{hash: users[user]}
		}
	}
	return &decoy{err: err}
}

func (b *basic) check(s *Subject) Answer {
	scheme, encoded, _ := strings.Cut(s.Request.Header.Get("Authorization"), " ")
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(message.TrimSpace(encoded), "="))
	if user, password, found := strings.Cut(string(decoded), ":"); found && err == nil && strings.EqualFold(scheme, "Basic") {
		if right, err := b.verify(user, password); err != nil {
			return Answer{Status: http.StatusServiceUnavailable, Cause: err}
		} else if right {
			return Answer{}
		}
	}
	return Answer{Status: http.StatusUnauthorized, Header: message.Header{{Name: "WWW-Authenticate", Value: b.challenge}}}
}

// verify remembers only right passwords, so wrong ones push none out.
func (b *basic) verify(user, password string) (bool, error) {
	hash, exists := b.users[user]
	if !exists {
		hash = b.decoy.hash
	}
	key := digestOf(b.memory.salt, user, string(hash), password)
	known := func() bool {
		_, found := b.memory.passwords.get(key)
		return found && exists
	}
	if known() {
		return true, nil
	}
	defer b.waiting.Add(-1)
	if b.waiting.Add(1) > maxWaiting {
		return false, errTooManyPasswords
	}
	patience := time.NewTimer(maxWait)
	defer patience.Stop()
	for _, gate := range [...]chan struct{}{b.turn, b.memory.hashing} {
		select {
		case gate <- struct{}{}:
			defer func() { <-gate }()
		case <-patience.C:
			return false, errTooManyPasswords
		}
		if known() { // A browser sends many requests at once.
			return true, nil
		}
	}
	if !htpasswd.Matches(hash, password) || !exists {
		return false, nil
	}
	b.memory.passwords.put(key, struct{}{}, entryCost)
	return true, nil
}
