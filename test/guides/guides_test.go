package guides_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/test/guides"
)

func TestReadFindsEachKindOfStep(t *testing.T) {
	page := guides.Read(strings.ReplaceAll(`# A guide

'''sh
kubectl create namespace shop
'''

'''text
created
'''

<!-- not run: it needs a registry -->
'''sh
push
'''

The log then has:

'''text
no output of a command
'''

## Clean up

<!-- run by: TestRemoval -->
'''sh
remove
'''
`, "'", "`"))
	want := guides.Page{Steps: []guides.Step{
		{Line: 3, Commands: "kubectl create namespace shop\n", Output: "created\n"},
		{Line: 11, Commands: "push\n", NotRun: "it needs a registry"},
		{Line: 24, Commands: "remove\n", RunBy: "TestRemoval", CleansUp: true},
	}}
	if diff := cmp.Diff(want, page); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"shop"}, page.Namespaces()); diff != "" {
		t.Error(diff)
	}
}

func TestOutputMayDifferOnlyInWhatVaries(t *testing.T) {
	for _, each := range []struct {
		shown, output string
		matches       bool
	}{
		{"web  198.18.0.100  node1  5s\n", "web 198.18.0.123 node3 2m10s\r\n", true},
		{"first\n...\nlast\n", "first\nsecond\nthird\nlast", true},
		{"198.18.0.40\n", "198.18.0.41\n", false},
		{"200\n", "503\n", false},
		{"first\n", "first\nsecond\n", false},
		{"first\n...\nlast\n", "first\n", false},
	} {
		if got := guides.Matches(each.shown, each.output); got != each.matches {
			t.Errorf("Matches(%q, %q) = %t", each.shown, each.output, got)
		}
	}
}
