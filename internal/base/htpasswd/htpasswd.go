// Package htpasswd reads htpasswd files and checks passwords against their hashes. The annotation translator calls
// Parse and Check to validate a basic-auth Secret, and the builtin proxy calls Matches for requests.
package htpasswd

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"regexp"
	"strconv"
	"strings"

	"github.com/GehirnInc/crypt"
	"github.com/GehirnInc/crypt/apr1_crypt"
	"github.com/GehirnInc/crypt/md5_crypt"
	"github.com/GehirnInc/crypt/sha256_crypt"
	"github.com/GehirnInc/crypt/sha512_crypt"
	"golang.org/x/crypto/bcrypt"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
)

// These limits bound the CPU time of one password check. The password's length is limited too,
// because the md5-crypt and sha-crypt schemes take longer for a longer password.
const (
	maxBcryptCost    = 14
	minRounds        = 1000
	maxRounds        = 1_000_000
	maxPasswordBytes = 256
)

const rehashRemedy = "make a new hash with `htpasswd -nB USER`"

var (
	errUnknownScheme = fault.Errorf("the hash is not bcrypt, apr1, md5-crypt, sha256-crypt, sha512-crypt, {SHA}, {SSHA} or {PLAIN}").
				WithRemedy("%s", rehashRemedy)
	errMalformed = fault.Errorf("the hash is cut short or malformed").WithRemedy("%s", rehashRemedy)
)

// Parse reads lines of the form USER:HASH or USER:HASH:COMMENT, and returns each user's hash.
// If a user has several lines the first one wins, as in nginx. Parse does not validate the hashes; Check does.
// Errors never quote a line, because the line might contain a password.
func Parse(text []byte) (map[string]secret.Bytes, error) {
	users := map[string]secret.Bytes{}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimSpace(line)
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		user, rest, _ := bytes.Cut(line, []byte(":"))
		hash, _, _ := bytes.Cut(rest, []byte(":"))
		if len(user) == 0 || len(hash) == 0 {
			return nil, fault.Errorf("line %d is not USER:HASH", number).WithRemedy("%s", rehashRemedy)
		}
		if users[string(user)] == nil {
			users[string(user)] = bytes.Clone(hash)
		}
	}
	if len(users) == 0 {
		return nil, fault.Errorf("the password file has no users").WithRemedy("add a line from `htpasswd -nB USER`")
	}
	return users, nil
}

// Check returns an error if a hash is malformed, of an unknown scheme or too costly. No password matches such a hash.
func Check(hash []byte) error {
	_, err := parseHash(string(hash))
	return err
}

// Matches reports whether a password matches a hash.
// The comparison takes constant time, so the timing does not reveal how close a guess was.
func Matches(hash []byte, password string) bool {
	matches, err := parseHash(string(hash))
	return err == nil && len(password) <= maxPasswordBytes && matches([]byte(password))
}

// matcher reports whether a password matches one parsed hash.
type matcher func(password []byte) bool

// parseHash recognises a hash's scheme by its prefix, and returns a matcher for the hash.
func parseHash(hash string) (matcher, error) {
	if plain, ok := strings.CutPrefix(hash, "{PLAIN}"); ok {
		// Comparing digests keeps the timing from revealing the password's length.
		want := sha256.Sum256([]byte(plain))
		return func(password []byte) bool {
			got := sha256.Sum256(password)
			return subtle.ConstantTimeCompare(got[:], want[:]) == 1
		}, nil
	}
	if encoded, ok := strings.CutPrefix(hash, "{SHA}"); ok {
		return parseSHA1(encoded, false)
	}
	if encoded, ok := strings.CutPrefix(hash, "{SSHA}"); ok {
		return parseSHA1(encoded, true)
	}
	// Every other scheme has the form $SCHEME$...
	fields := strings.Split(hash, "$")
	if len(fields) < 3 || fields[0] != "" {
		return nil, errUnknownScheme
	}
	switch fields[1] {
	case "2a", "2b", "2y":
		return parseBcrypt(hash)
	// The two numbers in each call below are the scheme's longest salt and the length of its digest.
	case "apr1":
		return parseCrypt(fields, apr1_crypt.New(), 8, 22)
	case "1":
		return parseCrypt(fields, md5_crypt.New(), 8, 22)
	case "5":
		return parseCrypt(fields, sha256_crypt.New(), 16, 43)
	case "6":
		return parseCrypt(fields, sha512_crypt.New(), 16, 86)
	}
	return nil, errUnknownScheme
}

// parseSHA1 parses the base64 part of a {SHA} or {SSHA} hash. In a salted hash, the salt follows the digest.
func parseSHA1(encoded string, salted bool) (matcher, error) {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) < sha1.Size || !salted && len(raw) > sha1.Size {
		return nil, errMalformed
	}
	return func(password []byte) bool {
		got := sha1.Sum(append(password, raw[sha1.Size:]...))
		return subtle.ConstantTimeCompare(got[:], raw[:sha1.Size]) == 1
	}, nil
}

var (
	// A bcrypt hash is its version, a cost of two digits, and 53 characters of salt and digest.
	bcryptForm = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./0-9A-Za-z]{53}$`)
	// A digest is written in crypt's variant of base64.
	digestForm = regexp.MustCompile(`^[./0-9A-Za-z]+$`)
)

func parseBcrypt(hash string) (matcher, error) {
	cost, err := bcrypt.Cost([]byte(hash))
	if err != nil || !bcryptForm.MatchString(hash) {
		return nil, errMalformed
	}
	if cost > maxBcryptCost {
		return nil, fault.Errorf("the bcrypt hash has cost %d, and the limit is %d", cost, maxBcryptCost).WithRemedy("%s", rehashRemedy)
	}
	return func(password []byte) bool { return bcrypt.CompareHashAndPassword([]byte(hash), password) == nil }, nil
}

// parseCrypt parses a hash of the form $SCHEME$[rounds=N$]SALT$DIGEST, which the caller has split at each "$".
func parseCrypt(fields []string, scheme crypt.Crypter, maxSalt, digestLength int) (matcher, error) {
	rest := fields[2:]
	if written, ok := strings.CutPrefix(rest[0], "rounds="); ok {
		rounds, err := strconv.Atoi(written)
		// Only sha256-crypt and sha512-crypt have rounds. The number must have no plus sign or leading zero.
		schemeHasRounds := fields[1] == "5" || fields[1] == "6"
		if err != nil || strconv.Itoa(rounds) != written || !schemeHasRounds {
			return nil, errMalformed
		}
		if rounds < minRounds || rounds > maxRounds {
			return nil, fault.Errorf("the hash has %d rounds, outside %d to %d", rounds, minRounds, maxRounds).WithRemedy("%s", rehashRemedy)
		}
		rest = rest[1:]
	}
	// The salt and the digest remain.
	if len(rest) != 2 || len(rest[0]) > maxSalt || len(rest[1]) != digestLength || !digestForm.MatchString(rest[1]) {
		return nil, errMalformed
	}
	// The library gets the hash without its digest. If a hash has "rounds=" and a short salt,
	// the library would otherwise read the start of the digest as part of the salt.
	setting := strings.Join(fields[:len(fields)-1], "$")
	hash := strings.Join(fields, "$")
	return func(password []byte) bool {
		got, err := scheme.Generate(password, []byte(setting))
		return err == nil && subtle.ConstantTimeCompare([]byte(got), []byte(hash)) == 1
	}, nil
}
