package fault

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth-lb/berth/internal/base/objectref"
)

func TestWrappingKeepsCauseAndRemedyApart(t *testing.T) {
	inner := Errorf("the value %q is bad", "a; b").WithRemedy("remove it")
	for _, c := range []struct {
		got  *Fault
		want Fault
	}{
		{New("R", "annotation x: %w", inner), Fault{Cause: `annotation x: the value "a; b" is bad`, Remedy: "remove it"}},
		{New("R", "x: %w", fmt.Errorf("line 2: %w", inner)), Fault{Cause: `x: line 2: the value "a; b" is bad`, Remedy: "remove it"}},
		{New("R", "%w, twice", inner), Fault{Cause: `the value "a; b" is bad; remove it, twice`}},
		{New("R", "x is ignored: %w", Remedyf("write %d", 1)), Fault{Cause: "x is ignored", Remedy: "write 1"}},
		{New("R", "x: %w", errors.New("a; b")), Fault{Cause: "x: a; b"}},
		{New("R", "x").WithRemedy("a").WithRemedy("b"), Fault{Cause: "x", Remedy: "a; b"}},
	} {
		c.want.Reason = "R"
		if *c.got != c.want {
			t.Errorf("got %#v, want %#v", *c.got, c.want)
		}
	}
}

func TestASharedFaultIsNeverChanged(t *testing.T) {
	shared := New("R", "x")
	before := *shared
	for _, derived := range []Fault{
		*shared.WithRemedy("y"), *shared.Closing(), *shared.InPart("port"),
		shared.OnObject(objectref.Ref{Kind: objectref.Ingress}, objectref.Ref{}),
	} {
		if derived == before {
			t.Errorf("a copy is the same as %#v", before)
		}
	}
	if *shared != before {
		t.Errorf("got %#v, want %#v", *shared, before)
	}
}

func FuzzAConditionKeepsItsText(f *testing.F) {
	for _, seed := range []string{"", "x; y", "x (a; b); y", "x; ", "; y"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, message string) {
		if got := FromCondition("R", message).Message(); got != message {
			t.Errorf("got %q, want %q", got, message)
		}
	})
}

// Callers sort faults and then drop equal neighbours, which is repeatable only if Compare sees every field.
func TestCompareTellsAllDifferentFaultsApart(t *testing.T) {
	for _, other := range []Fault{{Part: "a"}, {Closes: true}, {Waiting: true}, {Other: "a"}} {
		if Compare(Fault{}, other) == 0 || Compare(Fault{}, other) != -Compare(other, Fault{}) {
			t.Errorf("%#v has no order against the zero fault", other)
		}
	}
}
