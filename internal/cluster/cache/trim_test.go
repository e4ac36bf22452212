package cache

import (
	"bytes"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTrimKeepsWhatAccessRulesNeed(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{
		"auth": []byte("a:b"), "ca.crl": []byte("unreadable"), "padded": []byte(" {SHA}x\n"), "token": []byte("other"),
	}}
	(&Cache{namespace: "berth"}).trim(secret)
	// The key "token" stays with no value. It may be a user of an auth-map Secret, whose unsupported hash must be reported.
	want := map[string][]byte{"auth": []byte("a:b"), "ca.crl": []byte("unreadable"), "padded": []byte(" {SHA}x\n"), "token": nil}
	if !maps.EqualFunc(secret.Data, want, bytes.Equal) {
		t.Errorf("kept %q, want %q", secret.Data, want)
	}
}

// A ConfigMap that kept only some of its headers would look valid. A ConfigMap with no headers is reported as a fault.
func TestTrimKeepsAllOfAConfigMapOrNone(t *testing.T) {
	for value, want := range map[string]int{"one line\n": 2, "two\nlines": 0} {
		headers := &corev1.ConfigMap{Data: map[string]string{"X-A": "a", "X-B": value}}
		(&Cache{namespace: "berth"}).trim(headers)
		if len(headers.Data) != want {
			t.Errorf("with %q it kept %v", value, headers.Data)
		}
	}
}
