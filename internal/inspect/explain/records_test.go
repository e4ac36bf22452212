package explain

import (
	"slices"
	"testing"
)

func TestAHostNameGivesAliases(t *testing.T) {
	reachable := []string{"lb.cloud.test"}
	names := RecordSet{Records: slices.Concat(recordsFor("a.test", "shop/web", reachable), recordsFor("www.a.test", "shop/web", reachable))}
	want := []string{
		"$ORIGIN a.test.",
		"; a zone's apex cannot be a CNAME; give a.test your DNS provider's alias to lb.cloud.test",
		"www 60 IN CNAME lb.cloud.test.",
	}
	if got := names.InZone("a.test").ZoneLines("a.test", 60); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	got := recordsFor("a.test", "", []string{"lb.cloud.test", "2001:db8::1"})
	if !slices.Equal(got, []Record{{"a.test", "AAAA", "2001:db8::1", ""}}) {
		t.Errorf("got %v, want the address alone", got)
	}
}
