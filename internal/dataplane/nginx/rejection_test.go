package nginx

import "testing"

func TestARejectedLineIsDescribedWithoutItsValues(t *testing.T) {
	for line, want := range map[string]string{
		`proxy_set_header X-Token "secret";`: "proxy_set_header directive",
		`"https://secret.test" 1;`:           "map entry",
		`default "/secret";`:                 "map entry",
		`1 "; Secure";`:                      "map entry",
		`10.1.2.0/24 1;`:                     "map entry",
	} {
		if got := describeLine(line); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
