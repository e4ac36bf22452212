package pod

import "testing"

func TestAProxyKeepsToTheLimitThatItReallyHas(t *testing.T) {
	for name, each := range map[string]struct {
		asked       int64
		fromKubelet string
		want        int64
	}{
		"a LimitRange gave the limit":        {0, "134217728", 128 << 20},
		"a webhook lowered the limit":        {2 << 30, "134217728", 128 << 20},
		"the limit is as asked":              {8 << 30, "8589934592", 8 << 30},
		"no limit, on a large node":          {0, "68719476736", 0},
		"no limit, on a small node":          {0, "2147483648", 2 << 30},
		"the variable is not set":            {2 << 30, "", 2 << 30},
		"the variable is not a useful value": {2 << 30, "0", 2 << 30},
	} {
		got := MemoryLimit(each.asked, each.fromKubelet)
		if got != each.want {
			t.Errorf("when %s the limit is %d, want %d", name, got, each.want)
		}
	}
}
