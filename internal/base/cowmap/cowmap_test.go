package cowmap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestAForkLeavesTheOriginalUnchangedAndListsItsDifferences(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	before, wantBefore := &Map[int]{}, map[string]int{}
	for range 200 {
		after, want := before.Fork(), maps.Clone(wantBefore)
		for range random.IntN(20) {
			if key, value := strconv.Itoa(random.IntN(300)), random.IntN(3); value == 0 {
				after.Delete(key)
				delete(want, key)
			} else {
				after.Set(key, value)
				want[key] = value
			}
		}
		if !maps.Equal(maps.Collect(before.All()), wantBefore) || !maps.Equal(maps.Collect(after.All()), want) || after.Len() != len(want) {
			t.Fatalf("got %v after %v, want %v after %v", after, before, want, wantBefore)
		}
		differences := after.Differences(before, func(x, y int) bool { return x == y })
		for i := range 300 {
			key := strconv.Itoa(i)
			changed := want[key] != wantBefore[key]
			if after.Get(key) != want[key] || after.GetBytes([]byte(key)) != want[key] || slices.Contains(differences, key) != changed {
				t.Fatalf("%s went from %d to %d, but is %d, with differences %v", key, wantBefore[key], want[key], after.Get(key), differences)
			}
		}
		before, wantBefore = &after, want
	}
}
