package objectref

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestJSONIsTheTextThatUsersRead(t *testing.T) {
	encoded, err := json.Marshal([]Ref{{Ingress, "shop", "store"}, {Kind: GatewayClass, Name: "berth"}, {}})
	if want := `["Ingress shop/store","GatewayClass berth",""]`; err != nil || string(encoded) != want {
		t.Errorf("got %s, %v; want %s", encoded, err, want)
	}
}

func FuzzTextRoundTrip(f *testing.F) {
	f.Add(Ingress, "shop", "store")
	f.Add(Claim, "shop", "gateway/web")
	f.Add(GatewayClass, "", "berth")
	f.Add("", "", "")
	f.Fuzz(func(t *testing.T, kind, namespace, name string) {
		if strings.Contains(kind, " ") || strings.Contains(namespace, "/") || namespace == "" && strings.Contains(name, "/") {
			return // Kubernetes has no such name.
		}
		want := Ref{kind, namespace, name}
		text, _ := want.MarshalText()
		var got Ref
		if err := got.UnmarshalText(text); err != nil || got != want {
			t.Errorf("%q was read as %#v, %v; want %#v", text, got, err, want)
		}
	})
}
