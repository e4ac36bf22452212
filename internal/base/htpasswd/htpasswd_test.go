package htpasswd

import (
	"strings"
	"testing"
)

// The hashes are from `openssl passwd` and `openssl sha1`, and bcrypt's from the C library's crypt.
func TestHashesOfOtherPrograms(t *testing.T) {
	for _, hash := range []string{
		"$apr1$saltsalt$HIDXe7D36X22w1CH4M1cQ.",
		"$1$saltsalt$Yo6tRKYGO/jWyb1etwHDS/",
		"$5$saltsalt$yrhPKxCqiWcCE9h0g86j6Ugz7SDFdFm.BjU.d8RaQnC",
		"$5$rounds=1000$abc$YfUpbOb1DthsfsHxCQrfwTuwysfDsVaL9/g52LvETD8",
		"$6$saltsalt$e/5XKibXPLqVcfjpD.ouauaJrAOL5V0uo80Lt7n7EbRdRiCx3HbQ90yjOHr.G0T.mx79PEMRy8nmtr0qSYhQp1",
		"$2y$04$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy",
		"{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=",
		"{SSHA}hN5uxFJUEWCPg56kk42tnVCdJ61zYWx0",
		"{PLAIN}open sesame",
	} {
		if err := Check([]byte(hash)); err != nil || !Matches([]byte(hash), "open sesame") {
			t.Errorf("%s refuses its password: %v", hash, err)
		}
		for _, wrong := range []string{"", "open sesam", "open sesame!", hash} {
			if Matches([]byte(hash), wrong) {
				t.Errorf("%s takes %q", hash, wrong)
			}
		}
	}
}

func TestUnusableHashes(t *testing.T) {
	for hash, want := range map[string]string{
		"": "is not bcrypt", "rl0uE2cVqOQ2k": "is not bcrypt", "$y$j9T$a$b": "is not bcrypt",
		"$apr1$saltsalt$HIDX": "malformed", "$5$rounds=1000": "malformed", "{SHA}AAAA": "malformed", "$2y$04$short": "malformed",
		"$2y$31$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy":        "cost 31",
		"$5$rounds=999999999$abc$YfUpbOb1DthsfsHxCQrfwTuwysfDsVaL9/g52LvETD8": "999999999 rounds",
	} {
		if err := Check([]byte(hash)); err == nil || !strings.Contains(err.Error(), want) || Matches([]byte(hash), hash) {
			t.Errorf("%q: %v, want %q", hash, err, want)
		}
	}
	if long := strings.Repeat("a", maxPasswordBytes+1); Matches([]byte("{PLAIN}"+long), long) {
		t.Error("an overlong password was checked")
	}
}

func TestParse(t *testing.T) {
	users, err := Parse([]byte("# staff\r\none:{PLAIN}a:comment\r\n\ntwo:{PLAIN}b\none:{PLAIN}c"))
	if err != nil || len(users) != 2 || string(users["one"]) != "{PLAIN}a" || string(users["two"]) != "{PLAIN}b" {
		t.Errorf("%d users, %v", len(users), err)
	}
	for text, want := range map[string]string{"": "no user", "a:b\nhunter2": "line 2", ":hunter2": "line 1", "a:": "line 1"} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("a:$apr1$saltsalt$HIDXe7D36X22w1CH4M1cQ.:c\r\n#\nb:$5$rounds=1000$$\nc:{SSHA}AA==")
	f.Fuzz(func(t *testing.T, text string) {
		users, err := Parse([]byte(text))
		if (err == nil) != (len(users) > 0) {
			t.Fatalf("%d users, %v", len(users), err)
		}
		for user, hash := range users {
			if user == "" || strings.ContainsAny(user+string(hash), ":\n") || !strings.Contains(text, user+":"+string(hash)) {
				t.Errorf("user %q is not in the text", user)
			}
			if Check(hash) != nil && Matches(hash, "") {
				t.Errorf("the unusable hash of %q matches", user)
			}
		}
	})
}
