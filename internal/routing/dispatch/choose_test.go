package dispatch

import (
	"strings"
	"testing"
)

func FuzzAnAffinityCookieReadsAsItWasWritten(f *testing.F) {
	f.Add(NewAffinityCookie("shop/store:80", 1<<63, 7).String())
	f.Add(strings.Repeat("g", 32))
	f.Fuzz(func(t *testing.T, text string) {
		if cookie := parseAffinityCookie(text); cookie.Set && cookie.String() != strings.ToLower(text) {
			t.Errorf("%q reads as %s", text, cookie)
		}
	})
}
