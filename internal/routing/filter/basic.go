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

// Hashing a password is slow on purpose, so requests queue for it. These limit the length of one route's queue,
// and the time that a request waits in it.
const (
	maxWaiting = 128
	maxWait    = 10 * time.Second
)

var errTooManyPasswords = errors.New("too many requests are waiting for a password check; " +
	"add a rate limit to the route, or lower the cost of its hashes")

// basicAuth is the compiled basic auth of one route.
type basicAuth struct {
	users map[string]secret.Bytes
	// challenge is the value of the WWW-Authenticate header in a 401.
	challenge string
	// decoy is the hash that an unknown user's password is checked against.
	decoy *decoy
	store *Store
	// routeSlot lets only one request of this route at a time wait for Store.hashSlots.
	// So routes take turns at hashing, and a flood of wrong passwords on one route does not starve the others.
	routeSlot chan struct{}
	// waiting counts this route's requests that are queued or being hashed.
	waiting atomic.Int32
}

// newBasicAuth compiles basic auth. A user with an unusable hash can never log in.
// It is an error if no user has a usable hash.
func newBasicAuth(spec *routing.BasicAuth, store *Store) (*basicAuth, error) {
	realm := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(spec.Realm)
	b := &basicAuth{
		users:     spec.Users,
		challenge: `Basic realm="` + realm + `"`,
		store:     store,
		routeSlot: make(chan struct{}, 1),
	}
	b.decoy = store.decoys.get(spec, func() *decoy { return chooseDecoy(spec.Users) })
	if b.decoy.err != nil {
		return nil, b.decoy.err
	}
	return b, routing.CheckHeader("WWW-Authenticate", b.challenge)
}

// decoy is the hash that an unknown user's password is checked against.
// The check then takes as long as for a real user, so its timing does not reveal which users exist.
type decoy struct {
	hash secret.Bytes
	// err is set if no user has a usable hash.
	err error
}

// chooseDecoy picks the first usable hash, in the order of the users' names.
func chooseDecoy(users map[string]secret.Bytes) *decoy {
	err := errors.New("its password file has no users; add a user")
	for _, user := range slices.Sorted(maps.Keys(users)) {
		err = htpasswd.Check(users[user])
		if err == nil {
			return &decoy{hash: users[user]}
		}
	}
	return &decoy{err: err}
}

// check admits a request with a valid user name and password, and answers any other with a 401.
// It answers 503 if the password could not be checked in time.
func (b *basicAuth) check(rc *RequestContext) Answer {
	scheme, encoded, _ := strings.Cut(rc.Request.Header.Get("Authorization"), " ")
	// The padding is removed first, so that the value is accepted with or without it.
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(message.TrimSpace(encoded), "="))
	user, password, found := strings.Cut(string(decoded), ":")
	if found && err == nil && strings.EqualFold(scheme, "Basic") {
		correct, err := b.verify(user, password)
		if err != nil {
			return Answer{Status: http.StatusServiceUnavailable, Cause: err}
		}
		if correct {
			return Answer{}
		}
	}
	return Answer{Status: http.StatusUnauthorized, Header: message.Header{{Name: "WWW-Authenticate", Value: b.challenge}}}
}

// verify reports whether a password is correct. It caches only correct passwords, so wrong guesses cannot evict them.
func (b *basicAuth) verify(user, password string) (bool, error) {
	hash, exists := b.users[user]
	if !exists {
		hash = b.decoy.hash
	}
	key := digestOf(b.store.salt, user, string(hash), password)
	isCached := func() bool {
		_, found := b.store.passwords.get(key)
		return found && exists
	}
	if isCached() {
		return true, nil
	}
	defer b.waiting.Add(-1)
	if b.waiting.Add(1) > maxWaiting {
		return false, errTooManyPasswords
	}
	timeout := time.NewTimer(maxWait)
	defer timeout.Stop()
	for _, semaphore := range [...]chan struct{}{b.routeSlot, b.store.hashSlots} {
		select {
		case semaphore <- struct{}{}:
			defer func() { <-semaphore }()
		case <-timeout.C:
			return false, errTooManyPasswords
		}
		// A browser sends many requests at once, so another request may have cached this password during the wait.
		if isCached() {
			return true, nil
		}
	}
	// The hash is computed even for an unknown user; see decoy.
	if !htpasswd.Matches(hash, password) || !exists {
		return false, nil
	}
	b.store.passwords.put(key, struct{}{}, entryCost)
	return true, nil
}
