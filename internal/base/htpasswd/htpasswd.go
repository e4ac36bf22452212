// Package htpasswd reads password files and checks passwords against their hashes.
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

// These bound the work of one check. That of the crypt family grows with the password's length.
const (
	maxCost     = 14
	minRounds   = 1000
	maxRounds   = 1_000_000
	maxPassword = 256
)

const remedy = "make a new one with `htpasswd -nB USER`"

var (
	errUnknown   = fault.Errorf("the hash is none of bcrypt, apr1, md5-crypt, sha256-crypt, sha512-crypt, {SHA}, {SSHA} and {PLAIN}").WithRemedy("%s", remedy)
	errMalformed = fault.Errorf("the hash is cut short or malformed").WithRemedy("%s", remedy)
)

// Parse reads lines of USER:HASH, with an optional :COMMENT. As in nginx, a user's first line counts.
// It leaves the hashes to Check. No error repeats a line, which may hold a password.
func Parse(text []byte) (map[string]secret.Bytes, error) {
	users, number := map[string]secret.Bytes{}, 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 || line[0] == '#' {
			continue
		}
		user, rest, _ := bytes.Cut(line, []byte(":"))
		hash, _, _ := bytes.Cut(rest, []byte(":"))
		if len(user) == 0 || len(hash) == 0 {
			return nil, fault.Errorf("line %d is not USER:HASH", number).WithRemedy("%s", remedy)
		}
		if users[string(user)] == nil {
			users[string(user)] = bytes.Clone(hash)
		}
	}
	if len(users) == 0 {
		return nil, fault.Errorf("there is no user").WithRemedy("add a line from `htpasswd -nB USER`")
	}
	return users, nil
}

// Check says why no password can match a hash.
func Check(hash []byte) error {
	_, err := read(string(hash))
	return err
}

// Matches reports whether a password has a hash, in a time that does not tell how near it came.
func Matches(hash []byte, password string) bool {
	matches, err := read(string(hash))
	return err == nil && len(password) <= maxPassword && matches([]byte(password))
}

type matcher func(password []byte) bool

func read(hash string) (matcher, error) {
	if plain, ok := strings.CutPrefix(hash, "{PLAIN}"); ok {
		// Digests, so that the length does not show.
		want := sha256.Sum256([]byte(plain))
		return func(password []byte) bool {
			got := sha256.Sum256(password)
			return subtle.ConstantTimeCompare(got[:], want[:]) == 1
		}, nil
	}
	if encoded, ok := strings.CutPrefix(hash, "{SHA}"); ok {
		return readSHA1(encoded, false)
	}
	if encoded, ok := strings.CutPrefix(hash, "{SSHA}"); ok {
		return readSHA1(encoded, true)
	}
	fields := strings.Split(hash, "$")
	if len(fields) < 3 || fields[0] != "" {
		return nil, errUnknown
	}
	switch fields[1] {
	case "2a", "2b", "2y":
		return readBcrypt(hash)
	case "apr1":
		return readCrypt(fields, apr1_crypt.New(), 8, 22)
	case "1":
		return readCrypt(fields, md5_crypt.New(), 8, 22)
	case "5":
		return readCrypt(fields, sha256_crypt.New(), 16, 43)
	case "6":
		return readCrypt(fields, sha512_crypt.New(), 16, 86)
	}
	return nil, errUnknown
}

func readSHA1(encoded string, salted bool) (matcher, error) {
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
	bcryptForm = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./0-9A-Za-z]{53}$`)
	digestForm = regexp.MustCompile(`^[./0-9A-Za-z]+$`)
)

func readBcrypt(hash string) (matcher, error) {
	cost, err := bcrypt.Cost([]byte(hash))
	if err != nil || !bcryptForm.MatchString(hash) {
		return nil, errMalformed
	}
	if cost > maxCost {
		return nil, fault.Errorf("the hash has cost %d, and the most is %d", cost, maxCost).WithRemedy("%s", remedy)
	}
	return func(password []byte) bool { return bcrypt.CompareHashAndPassword([]byte(hash), password) == nil }, nil
}

// readCrypt takes the fields of $SCHEME$[rounds=N$]SALT$DIGEST.
func readCrypt(fields []string, scheme crypt.Crypter, maxSalt, digestLength int) (matcher, error) {
	rest := fields[2:]
	if written, ok := strings.CutPrefix(rest[0], "rounds="); ok {
		rounds, err := strconv.Atoi(written)
		if err != nil || strconv.Itoa(rounds) != written || fields[1] != "5" && fields[1] != "6" {
			return nil, errMalformed
		}
		if rounds < minRounds || rounds > maxRounds {
			return nil, fault.Errorf("the hash has %d rounds, outside %d to %d", rounds, minRounds, maxRounds).WithRemedy("%s", remedy)
		}
		rest = rest[1:]
	}
	if len(rest) != 2 || len(rest[0]) > maxSalt || len(rest[1]) != digestLength || !digestForm.MatchString(rest[1]) {
		return nil, errMalformed
	}
	// After a count of rounds, the library would take the digest for part of a short salt.
	setting, hash := strings.Join(fields[:len(fields)-1], "$"), strings.Join(fields, "$")
	return func(password []byte) bool {
		got, err := scheme.Generate(password, []byte(setting))
		return err == nil && subtle.ConstantTimeCompare([]byte(got), []byte(hash)) == 1
	}, nil
}
