package plan

import (
	"regexp"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
)

const (
	defaultDrainTimeout = "60s"
	// defaultDrainLimit applies in a class that sets no limits.drainTimeout.
	defaultDrainLimit = "10m"
)

// ParseDrainTimeout parses a claim's drainTimeout. It accepts the same values as the CRDs.
func ParseDrainTimeout(text string) (time.Duration, error) {
	// The text must be one or more whole numbers with units, such as 1m30s. It may have at most 32 characters, and may
	// stand for at most an hour. The CRDs have the same three rules.
	form := regexp.MustCompile(`^([0-9]{1,5}(ms|s|m|h))+$`)
	timeout, err := time.ParseDuration(text)
	invalid := fault.Errorf("not a time from 0s to 1h")
	switch {
	case err != nil || !form.MatchString(text):
		return 0, invalid.WithRemedy("write whole numbers with units, such as 90s or 1m30s")
	case timeout > time.Hour:
		return 0, invalid.WithRemedy("write 1h or less")
	case len(text) > 32:
		return 0, fault.Errorf("longer than 32 characters").WithRemedy("write each unit once, as in 1m30s")
	}
	return timeout, nil
}

func checkDrainTimeout(text string) *fault.Fault {
	if _, err := ParseDrainTimeout(text); err != nil {
		return fault.New(ReasonInvalidValue, "drainTimeout %q is %w", text, err)
	}
	return nil
}

// isShorter reports whether the duration x is shorter than y. It reports false if either is empty or malformed.
func isShorter(x, y string) bool {
	first, firstErr := time.ParseDuration(x)
	second, secondErr := time.ParseDuration(y)
	return firstErr == nil && secondErr == nil && first < second
}

// defaultDrainTimeoutOf returns the drainTimeout for a claim of this class that sets none.
func defaultDrainTimeoutOf(class *berthv1.LoadBalancerClass) string {
	switch {
	case class.Spec.Defaults.DrainTimeout != "":
		return class.Spec.Defaults.DrainTimeout
	case isShorter(class.Spec.Limits.DrainTimeout, defaultDrainTimeout):
		return class.Spec.Limits.DrainTimeout
	}
	return defaultDrainTimeout
}

// checkDrainLimit checks a drainTimeout against the class's limit.
// If the class sets no limit, the limit is defaultDrainLimit or the class's own default, whichever is longer.
func checkDrainLimit(timeout string, class *berthv1.LoadBalancerClass) *fault.Fault {
	limit := class.Spec.Limits.DrainTimeout
	if limit == "" {
		limit = defaultDrainLimit
		if isShorter(limit, class.Spec.Defaults.DrainTimeout) {
			limit = class.Spec.Defaults.DrainTimeout
		}
	}
	if !isShorter(limit, timeout) {
		return nil
	}
	return fault.New(ReasonLimitExceeded, "drainTimeout %s is above the limit of %s in class %s", timeout, limit, class.Name).
		WithRemedy("ask for less, or ask an admin to raise limits.drainTimeout")
}

// DrainTimeout returns how long a stopping proxy lets connections finish.
func (s *Serving) DrainTimeout() time.Duration {
	timeout, err := ParseDrainTimeout(s.Settings.DrainTimeout)
	if err != nil { // Stored settings may have no drainTimeout.
		timeout, _ = ParseDrainTimeout(defaultDrainTimeout)
	}
	return timeout
}
